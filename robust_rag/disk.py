"""Write files so that a full disk gives a clear error, and spoils nothing that was there."""

import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robust_rag.errors import DiskError

_RUST_ERROR = re.compile(r"\(os error (\d+)\)")  # as safetensors and tokenizers word it
_SQLITE_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write into a `DiskError`, whichever library reports it."""
    try:
        yield
    except DiskError:
        raise
    except Exception as error:
        if not (cause := _disk_failure(error)):
            raise
        raise DiskError(
            f"Cannot write to {path}: {cause}. Finished work is kept, so make room or mend the "
            "folder, and run the same command again."
        ) from error


@contextmanager
def replacing(folder: Path, *, last: str = "") -> Iterator[Path]:
    """Yield an empty folder, whose files move into `folder` once all of them are written.

    The file named `last` moves after the others.
    """
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".saving") as name:
            yield Path(name)
            for path in sorted(Path(name).iterdir(), key=lambda path: path.name == last):
                path.replace(folder / path.name)


def _disk_failure(error: BaseException) -> str | None:
    if isinstance(error, OSError):
        return error.strerror or str(error)
    if isinstance(error, sqlite3.OperationalError):
        return str(error) if error.sqlite_errorname.startswith(_SQLITE_ERRORS) else None
    if found := _RUST_ERROR.search(str(error)):
        return os.strerror(int(found[1]))
    # torch hides the system's error behind one of its own, raised as it closes the file.
    return _disk_failure(error.__context__) if error.__context__ else None
