"""Find the files to index under the paths that a user names."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from robust_rag.errors import InputError
from robust_rag.retrieval.folder import is_index
from robust_rag.retrieval.readers import READERS
from robust_rag.retrieval.text import one_line


@dataclass
class Found:
    files: dict[Path, Path] = field(default_factory=dict)
    """From each file's real path to the path that led to it first."""
    skipped: dict[str, str] = field(default_factory=dict)
    """From a path that the user would expect in the index to the reason why it is not."""
    left_out: Counter[str] = field(default_factory=Counter)
    """How many were passed over of each kind: "hidden", or a suffix that has no reader."""


def discover(paths: Iterable[str | os.PathLike[str]]) -> Found:
    """What is named is taken. Inside a folder, what is hidden, linked or an index is not."""
    found, paths = Found(), list(paths)
    named = {Path(given).expanduser().absolute() for given in paths}
    for given in paths:
        path = Path(given).expanduser()
        if not os.fspath(given) or not path.exists():  # "" would mean the working folder
            raise InputError(f"'{one_line(os.fspath(given))}' does not exist.")
        if path.is_dir():
            _walk(path, named, found)
        elif path.suffix.lower() in READERS:
            _take(path, found)
        else:
            found.skipped[path.as_posix()] = f"its name ends in none of {', '.join(READERS)}"
    return found


def _walk(top: Path, named: set[Path], found: Found) -> None:
    waiting = [top]
    while waiting:
        path = waiting.pop()
        try:
            hidden = path.name.startswith(".")
            if path is not top and (hidden or path.is_symlink()):
                if path.absolute() in named:
                    continue  # it is taken in its own turn
                if hidden:
                    found.left_out["hidden"] += 1
                else:
                    found.skipped[path.as_posix()] = "a symbolic link; name it to index its target"
            elif path.is_dir():
                waiting += [] if is_index(path) else sorted(path.iterdir(), reverse=True)
            elif path.suffix.lower() in READERS:
                _take(path, found)
            else:
                found.left_out[path.suffix.lower() or "no suffix"] += 1
        except OSError as error:
            found.skipped[path.as_posix()] = str(error.strerror)


def _take(path: Path, found: Found) -> None:
    if path.is_file():
        found.files.setdefault(path.resolve(), path)
    else:  # a pipe would be waited on for ever
        found.skipped[path.as_posix()] = "not a regular file"
