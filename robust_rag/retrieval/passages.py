"""An index's passages on disk: JSON Lines, read one at a time through a table of offsets."""

import json
import struct
from collections.abc import Iterable
from datetime import date
from pathlib import Path

import numpy as np

from robust_rag.retrieval.folder import OFFSETS, PASSAGES, damaged
from robust_rag.retrieval.sections import Document


def to_line(passage: Document) -> bytes:
    defaults = Document._field_defaults
    fields = {k: v for k, v in passage._asdict().items() if k not in defaults or v != defaults[k]}
    return json.dumps(fields, ensure_ascii=False, default=date.isoformat).encode() + b"\n"


def from_line(line: bytes) -> Document:
    fields = json.loads(line)
    return Document(
        title=fields["title"],
        source=fields["source"],
        text=fields["text"],
        headings=tuple(fields.get("headings", ())),
        date=date.fromisoformat(fields["date"]) if "date" in fields else None,
        priority=fields.get("priority", 0),
    )


def write_passages(data: Path, lines: Iterable[bytes]) -> int:
    """Returns the number of lines."""
    with (data / PASSAGES).open("wb") as passages, (data / OFFSETS).open("wb") as offsets:
        at = 0
        offsets.write(struct.pack("<Q", at))
        for line in lines:
            at += passages.write(line)
            offsets.write(struct.pack("<Q", at))
        return offsets.tell() // 8 - 1


class Passages:
    """Memory-mapped, so it opens at once, and stays readable when a writer removes the files."""

    def __init__(self, data: Path) -> None:
        self._path = data / PASSAGES
        # A plain array over the same mapping is several times as quick to slice.
        self._offsets = np.asarray(np.memmap(data / OFFSETS, "<u8", "r"))
        if len(self):  # an empty file cannot be mapped
            self._bytes = np.asarray(np.memmap(self._path, np.uint8, "r"))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, number: int) -> Document:
        start, end = self._offsets[number : number + 2].tolist()
        try:
            return from_line(self._bytes[start:end].tobytes())
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(self._path, f"line {number + 1} is not a passage") from error
