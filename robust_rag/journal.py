"""Results kept one by one as they arrive, so that interrupted work is not done twice."""

import hashlib
import json
import sqlite3
from pathlib import Path
from typing import Any, Self

from robust_rag import disk


def digest(*parts: object) -> str:
    """A key that changes when any of the JSON values does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class Journal:
    """JSON values by key, in an SQLite file. Use it in a `with` block."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with disk.writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, isolation_level=None, timeout=60)
            self._db.execute(
                "CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value TEXT)"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def get(self, key: str) -> Any:
        """The value, or None."""
        row = self._db.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone()
        return row and json.loads(row[0])

    def put(self, key: str, value: Any) -> None:
        with disk.writing(self._path):
            self._db.execute("REPLACE INTO results VALUES (?, ?)", (key, json.dumps(value)))
