"""Read a user's question file."""

import json
import math
import os
from pathlib import Path
from typing import Any

from robust_rag.data.columns import Columns
from robust_rag.data.record import Record
from robust_rag.data.row_files import clean, read_rows
from robust_rag.errors import DataError

_REQUIRED = ("question", "answers", "context")
_PASSAGES = ("context", "false_context", "unhelpful_context")
_OPTIONAL = (*_PASSAGES[1:], "false_answer", "subject", "short_context", "short_false_context")
_FIELDS = {name.replace("_", ""): name for name in _REQUIRED + _OPTIONAL} | {"answer": "answers"}
QUESTION_COLUMNS = Columns("question file", _FIELDS, _REQUIRED, _PASSAGES)


def read_file(path: str | os.PathLike[str]) -> list[Record]:
    """Read every question in a file, or raise a `DataError` naming the line at fault."""
    path = Path(path)
    records = [_record(row, where, path.name) for where, row in read_rows(path, QUESTION_COLUMNS)]
    if not records:
        raise DataError(f"{path}: the file holds no questions.")
    return records


def _record(row: Any, where: str, source: str) -> Record:
    values = QUESTION_COLUMNS.values(row, where)

    def texts(field: str, most: float = math.inf) -> list[str]:
        value = values.get(field)
        items = [v for v in (value if isinstance(value, list) else [value]) if v is not None]
        if len(items) > most or not all(isinstance(item, str) for item in items):
            kind = "one text" if most == 1 else "text or a list of texts"
            raise DataError(f"{where}: '{field}' must be {kind}, not {json.dumps(value):.60}.")
        items = list(filter(None, map(clean, items)))
        if not items and field in _REQUIRED:
            raise DataError(f"{where}: '{field}' is empty.")
        return items

    record = Record(
        question=texts("question", 1)[0],
        answers=tuple(dict.fromkeys(texts("answers"))),
        context="\n\n".join(texts("context")),
        false_context="\n\n".join(texts("false_context")) or None,
        false_answer="".join(texts("false_answer", 1)) or None,
        subject="".join(texts("subject", 1)) or None,
        source=source,
        unhelpful_context="\n\n".join(texts("unhelpful_context")) or None,
        short_context="".join(texts("short_context", 1)) or None,
        short_false_context="".join(texts("short_false_context", 1)) or None,
    )
    for field in ("false_context", "short_false_context"):
        if getattr(record, field) and not record.false_answer:
            raise DataError(f"{where}: '{field}' needs 'false_answer', the answer it gives.")
    return record
