"""Read new and changed files into passages."""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

from tqdm.auto import tqdm

from robust_rag.errors import DocumentError
from robust_rag.retrieval.chunks import split
from robust_rag.retrieval.dense import Embedder
from robust_rag.retrieval.discovery import FoundFile
from robust_rag.retrieval.folder import IndexedFile
from robust_rag.retrieval.locations import Located, decode, describe_root, encode, real_path
from robust_rag.retrieval.passages import to_line
from robust_rag.retrieval.readers import READERS
from robust_rag.retrieval.sections import Document

READER_VERSION = 4
"""Raise it when a file would give other passages, so that indexing reads each file again."""


@dataclass
class Intake:
    """What became of each file that was found, by its real path."""

    added: dict[Path, IndexedFile] = field(default_factory=dict)
    """New and changed files, in the order of the passages written."""
    unchanged: dict[Path, IndexedFile] = field(default_factory=dict)
    unreadable: dict[Path, str] = field(default_factory=dict)
    """With the reason."""


def take_in(
    files: dict[Path, FoundFile],
    indexed: list[Located],
    folder: Path,
    embedder: Callable[[], Embedder],
    out: BinaryIO,
) -> Intake:
    """Write the passages of new and changed files to `out`: of each file, all or none."""
    intake = Intake()
    known = {file.path: file for file in indexed}
    describe = cache(partial(describe_root, index=folder))
    resolve = cache(real_path)
    total = sum(real.stat().st_size for real in files if real.is_file())
    with tqdm(desc="Reading", total=total, unit="B", unit_scale=True, disable=None) as bar:
        for real, (shown, root) in files.items():
            old, start = known.get(real), out.tell()
            if old and resolve(root).is_relative_to(old.root):
                root = _lasting_root(old, root, resolve)
            place = {"root": describe(root), "name": encode(real.relative_to(resolve(root)))}
            try:
                sha256, size = _fingerprint(real)
                if old and _is_current(old, sha256, shown):
                    intake.unchanged[real] = old.record.model_copy(update=place)
                    bar.update(size)
                    continue
                count = _write(_documents(real, shown, bar.update), embedder, out)
            except DocumentError as error:
                out.truncate(out.seek(start))
                intake.unreadable[real] = str(error)
                continue
            content = {"sha256": sha256, "passages": count, "reader_version": READER_VERSION}
            intake.added[real] = IndexedFile.model_validate(
                place | content | {"source": encode(shown)}
            )
    return intake


def _lasting_root(old: Located, root: Path, resolve: Callable[[Path], Path]) -> Path:
    """Naming a part of a folder, or naming it in another way, does not change a file's root."""
    if resolve(root) != old.root and os.path.ismount(root):
        return root
    recorded = decode(old.record.root.absolute)
    return recorded if resolve(recorded) == old.root else old.root


def _is_current(old: Located, sha256: str, shown: Path) -> bool:
    """A file may be named in another way each time, but its source must not lead astray."""
    record, source = old.record, decode(old.record.source)
    has_moved = real_path(decode(record.root.absolute)) != old.root
    source_holds = source == shown or not has_moved or real_path(source) == old.path
    return record.sha256 == sha256 and record.reader_version == READER_VERSION and source_holds


def _write(documents: Iterator[Document], embedder: Callable[[], Embedder], out: BinaryIO) -> int:
    count = 0
    for document in documents:
        for passage in split(document, embedder()):
            out.write(to_line(passage))
            count += 1
    if not count:
        raise DocumentError("holds no text")
    return count


def _fingerprint(path: Path) -> tuple[str, int]:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
    except OSError as error:
        raise DocumentError(error.strerror) from error


def _documents(real: Path, shown: Path, advance: Callable[[int], object]) -> Iterator[Document]:
    """Calls `advance` with the number of bytes newly read."""
    done = 0
    try:
        with real.open("rb") as file:
            for document in READERS[shown.suffix.lower()](file, shown.as_posix()):
                yield document
                reached = max(done, file.tell())
                advance(reached - done)
                done = reached
            advance(file.seek(0, os.SEEK_END) - done)
    except (DocumentError, MemoryError):
        raise
    except Exception as error:  # whatever a parser makes of one file, the rest are indexed
        raise DocumentError(f"cannot be read ({type(error).__name__}: {error})") from error
