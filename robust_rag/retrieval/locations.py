"""Where the files of an index are now. The index, the files, or both may have moved."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from robust_rag.retrieval.folder import IndexedFile, Root
from robust_rag.retrieval.text import one_line

log = logging.getLogger(__name__)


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
    files: dict[Root, list[IndexedFile]] = defaultdict(list)
    for record in records:
        files[record.root].append(record)
    roots = {root: _locate_root(root, files[root], index, named) for root in files}
    for root, place in roots.items():
        namesake = real_path(index / decode(root.relative))
        if namesake in named and namesake.exists() and namesake not in roots.values():
            log.warning(
                "%s differs too much from %s to be taken for it, so both are kept. If it is the "
                "same, name the second with --remove.",
                one_line(namesake),
                one_line(place),
            )
    return [Located(r, roots[r.root], roots[r.root] / decode(r.name)) for r in records]


def is_gone(path: Path) -> bool:
    """A file that merely cannot be reached is not gone."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def has_content(path: Path, sha256: str) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    except OSError:
        return False


def _locate_root(
    root: Root, files: list[IndexedFile], index: Path, named: Collection[Path]
) -> Path:
    """The two places differ only if the index has moved or been copied, or a link has changed.

    Either may then hold an unrelated folder of the same name, so the files there decide.
    """
    absolute = decode(root.absolute)
    stayed = real_path(absolute)
    carried = real_path(index / decode(root.relative))
    if stayed == carried:
        return stayed
    stayed_is_named = any(_overlap(stayed, path) for path in named)
    carried_is_named = any(_overlap(carried, path) for path in named)
    if is_gone(_common_folder(root)):  # the index and the root have both left it
        if is_gone(carried):
            return stayed if stayed_is_named else carried
        return carried if _is_related(carried, files) else stayed
    if not _is_copy(carried, files):
        return stayed
    if stayed_is_named and not carried_is_named:
        is_link = stayed != absolute  # a link stands for whatever it points at now
        return stayed if is_link or _is_related(stayed, files) else carried
    return carried


def _common_folder(root: Root) -> Path:
    """The innermost folder that held both the index and the root."""
    folder = decode(root.absolute)
    for part in decode(root.relative).parts:
        if part != os.pardir:
            folder = folder.parent
    return folder


def _is_related(place: Path, files: list[IndexedFile]) -> bool:
    """Whether it holds a file of every name, or at least one file unchanged."""
    return _count_present(place, files) == len(files) or _count_unchanged(place, files) > 0


def _is_copy(place: Path, files: list[IndexedFile]) -> bool:
    """Whether it holds most of the names, and at least half of the files unchanged."""
    half = len(files) / 2
    return _count_present(place, files) > half and _count_unchanged(place, files) >= half


def _count_present(place: Path, files: list[IndexedFile]) -> int:
    return sum(not is_gone(place / decode(file.name)) for file in files)


def _count_unchanged(place: Path, files: list[IndexedFile]) -> int:
    return sum(has_content(place / decode(file.name), file.sha256) for file in files)


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)
