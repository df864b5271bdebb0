"""Work out what has changed since an index was written, and read that into passages."""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote_to_bytes

from tqdm.auto import tqdm

from robust_rag.errors import DocumentError
from robust_rag.retrieval.chunks import Document, split
from robust_rag.retrieval.dense import Embedder
from robust_rag.retrieval.folder import IndexedFile
from robust_rag.retrieval.passages import to_line
from robust_rag.retrieval.readers import READERS


@dataclass
class Intake:
    added: list[IndexedFile] = field(default_factory=list)
    """New and changed files, in the order of the passages written."""
    outdated: set[str] = field(default_factory=set)
    """The keys of indexed files whose passages must go."""
    unchanged: int = 0
    skipped: dict[str, str] = field(default_factory=dict)


def file_key(real: Path, folder: Path) -> str:
    """How the index in `folder` knows a file. Both paths are resolved."""
    path = Path(os.path.relpath(real, folder)) if real.drive == folder.drive else real
    return quote(os.fsencode(path.as_posix()))


def file_path(key: str, folder: Path) -> Path:
    """Where the file with this key is now, through any links that have been made since."""
    return Path(os.path.realpath(folder / os.fsdecode(unquote_to_bytes(key))))


def is_gone(key: str, folder: Path) -> bool:
    """A file that merely cannot be reached is not gone."""
    try:
        file_path(key, folder).stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def take_in(
    files: dict[Path, Path],
    indexed: list[IndexedFile],
    folder: Path,
    embedder: Callable[[], Embedder],
    out: BinaryIO,
) -> Intake:
    """Write the passages of new and changed files to `out`: of each file, all or none."""
    intake, known = Intake(), {file.path: file.sha256 for file in indexed}
    unreadable: set[Path] = set()
    total = sum(real.stat().st_size for real in files if real.is_file())
    with tqdm(desc="Reading", total=total, unit="B", unit_scale=True, disable=None) as bar:
        for real, shown in files.items():
            key, start = file_key(real, folder), out.tell()
            try:
                sha256, size = _fingerprint(real)
                if known.get(key) == sha256:
                    intake.unchanged += 1
                    bar.update(size)
                    continue
                count = 0
                for document in _documents(real, shown, bar.update):
                    for passage in split(document, embedder()):
                        out.write(to_line(passage))
                        count += 1
            except DocumentError as error:
                out.truncate(out.seek(start))
                unreadable.add(real)
                kept = "; its earlier passages stay" if key in known else ""
                intake.skipped[shown.as_posix()] = f"{error}{kept}"
                continue
            intake.outdated |= {key} & known.keys()
            if count:
                intake.added.append(IndexedFile(path=key, sha256=sha256, passages=count))
            else:
                intake.skipped[shown.as_posix()] = "holds no text"
    contents = {file.sha256 for file in intake.added}
    moved = (f.path for f in indexed if f.sha256 in contents and is_gone(f.path, folder))
    intake.outdated.update(moved)
    # A file that has moved and left a link behind has just been read under another key.
    read = files.keys() - unreadable
    others = known.keys() - {file_key(real, folder) for real in files}
    intake.outdated.update(key for key in others if file_path(key, folder) in read)
    return intake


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
