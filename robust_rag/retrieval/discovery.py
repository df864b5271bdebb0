"""Find the files to index under the paths that a user names."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from robust_rag.errors import InputError
from robust_rag.retrieval.folder import is_index
from robust_rag.retrieval.locations import real_path
from robust_rag.retrieval.readers import READERS
from robust_rag.retrieval.text import one_line

HIDDEN = "hidden; name it to index it"
_LINK = "a symbolic link; name it to index its target"
OTHER_TYPE = "not of a type that can be indexed"


class FoundFile(NamedTuple):
    shown: Path
    """The path that led to it first."""
    root: Path
    """The folder or file that was named, or a share mounted inside it."""


@dataclass
class Found:
    files: dict[Path, FoundFile] = field(default_factory=dict)
    """By real path."""
    named: list[Path] = field(default_factory=list)
    """The real paths of what was named."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Each path that is left out, with the reason. A folder stands for all that it holds."""
    unreachable: set[Path] = field(default_factory=set)
    """The real paths of what could not be listed or examined, so its contents are unknown."""


def discover(
    paths: Iterable[str | os.PathLike[str]], index: Path, unwanted: Sequence[Path]
) -> Found:
    """What is named is taken. Inside a folder, what is hidden, linked or an index is not."""
    found, paths = Found(), list(paths)
    named = {Path(given).expanduser().absolute() for given in paths}
    for given in paths:
        path = Path(given).expanduser()
        if not os.fspath(given) or not path.exists():  # "" would mean the working folder
            raise InputError(f"'{one_line(os.fspath(given))}' does not exist.")
        found.named.append(path.resolve())
        if path.is_dir():
            _walk(path, named, index, found)
        elif path.suffix.lower() in READERS:
            _take(path, path, found)
        else:
            found.skipped[path.as_posix()] = f"its name ends in none of {', '.join(READERS)}"
    for real in [real for real in found.files if any(map(real.is_relative_to, unwanted))]:
        found.skipped[found.files.pop(real).shown.as_posix()] = "named for removal"
    return found


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$"))  # Office keeps "~$name" beside a file that is open


def _walk(top: Path, named: set[Path], index: Path, found: Found) -> None:
    waiting = [(top, top)]
    while waiting:
        path, root = waiting.pop()
        name = path.as_posix()
        try:
            is_passed_over = path is not top and (is_hidden(path.name) or path.is_symlink())
            if is_passed_over and path.absolute() in named:
                continue  # it is taken in its own turn
            if path is not top and path.is_dir() and path.resolve() == index:
                continue
            if is_passed_over:
                found.skipped[name] = HIDDEN if is_hidden(path.name) else _LINK
            elif path.is_dir() and is_index(path):
                found.skipped[name] = "an index folder"
            elif path.is_dir():
                root = path if os.path.ismount(path) else root
                waiting += [(child, root) for child in sorted(path.iterdir(), reverse=True)]
            elif path.suffix.lower() in READERS:
                _take(path, root, found)
            else:
                found.skipped[name] = OTHER_TYPE
        except OSError as error:
            found.skipped[name] = str(error.strerror)
            found.unreachable.add(real_path(path))


def _take(path: Path, root: Path, found: Found) -> None:
    if path.is_file():
        found.files.setdefault(path.resolve(), FoundFile(path, root))
    else:  # a pipe would be waited on for ever
        found.skipped[path.as_posix()] = "not a regular file"
