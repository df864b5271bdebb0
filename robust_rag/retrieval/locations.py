"""Where the files of an index are now. The index, the files, or both may have moved."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from robust_rag.retrieval.folder import IndexedFile, Root


class Located(NamedTuple):
    """An indexed file, at the place where it should be now."""

    record: IndexedFile
    root: Path
    path: Path


def encode(path: Path) -> str:
    """A file's name may be any bytes, and JSON holds only Unicode."""
    return quote(os.fsencode(path.as_posix()))


def decode(text: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(text)))


def real_path(path: str | os.PathLike[str]) -> Path:
    """Unlike `Path.resolve`, this does not fail on a loop of links."""
    return Path(os.path.realpath(Path(path).expanduser()))


def describe_root(root: Path, index: Path) -> Root:
    """The absolute path keeps its links, since "current" may be pointed at the next release."""
    real, absolute = real_path(root), Path(os.path.normpath(root.absolute()))
    relative = Path(os.path.relpath(real, index)) if real.drive == index.drive else real
    return Root(
        relative=encode(relative),
        absolute=encode(absolute if real_path(absolute) == real else real),
        is_mount=os.path.ismount(real),
    )


def locate(records: Iterable[IndexedFile], index: Path, named: Collection[Path]) -> list[Located]:
    """`named` holds the real paths that the user has given this time."""
    records = list(records)
    names: dict[Root, list[Path]] = defaultdict(list)
    for record in records:
        names[record.root].append(decode(record.name))
    roots = {root: _locate_root(root, names[root], index, named) for root in names}
    return [Located(r, roots[r.root], roots[r.root] / decode(r.name)) for r in records]


def is_gone(path: Path) -> bool:
    """A file that merely cannot be reached is not gone."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _locate_root(root: Root, names: list[Path], index: Path, named: Collection[Path]) -> Path:
    """The two places differ only if the index has moved or been copied, or a link has changed."""
    stayed = real_path(decode(root.absolute))
    carried = real_path(index / decode(root.relative))
    if stayed == carried:
        return stayed
    stayed_is_named = any(_overlap(stayed, path) for path in named)
    carried_is_named = any(_overlap(carried, path) for path in named)
    if is_gone(stayed):
        return carried if not is_gone(carried) or not stayed_is_named else stayed
    if stayed_is_named and not carried_is_named:
        return stayed
    is_copy = any(not is_gone(carried / name) for name in names)
    return carried if is_copy else stayed


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)
