"""Read the rows of a user's file: JSON Lines, JSON, CSV or TSV."""

import json
import math
import re
import unicodedata
from pathlib import Path

import charset_normalizer

from robust_rag.data.columns import Columns, Rows
from robust_rag.data.tables import table_rows
from robust_rag.errors import DataError

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")  # spreadsheets save tab-separated files as .txt

# A file pasted from a chat, inside a Markdown code fence. The group keeps line numbers right.
_FENCED = re.compile(r"\A```\w*(\n.*\n)```\s*\Z", re.DOTALL)
_INVISIBLE = re.compile(r"[\0\u200b\ufeff]|\x1b\[[\d;]*m")  # the last: a terminal's colour code


def read_rows(path: Path, columns: Columns) -> Rows:
    suffixes = _JSON_SUFFIXES + _TABLE_SUFFIXES
    if path.suffix.lower() not in suffixes:
        raise DataError(f"{path}: a {columns.kind}'s name ends in one of {', '.join(suffixes)}.")
    text = _FENCED.sub(r"\1", _read_text(path))
    if path.suffix.lower() in _JSON_SUFFIXES:
        return json_rows(text, str(path))
    return table_rows(text, str(path), columns)


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror}).") from error
    # Unicode only, however odd the text looks: a wrong guess at a code page garbles names.
    text = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "utf_32"], threshold=math.inf
    ).best()
    if text is None:
        raise DataError(f'{path}: not Unicode text. Save it as UTF-8 (in Excel, "CSV UTF-8").')
    return re.sub(r"\r\n?", "\n", str(text))


def json_rows(text: str, file: str) -> Rows:
    """Read a run of objects or lists of them, since `.json` files often hold JSON Lines."""
    # Numbers stay as they were written; NaN is how pandas marks an empty cell.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    visible = re.compile(r"[^\s\ufeff]")
    start, end, line = 0, 0, 1
    while found := visible.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise DataError(
                f"{file}, line {line}: not valid JSON "
                f"({error.msg}: line {error.lineno}, column {error.colno})."
            ) from error
        if isinstance(value, list):
            yield from ((f"{file}, row {n}", row) for n, row in enumerate(value, 1))
        else:
            yield f"{file}, line {line}", value


def clean(text: str) -> str:
    """Even out differences that cannot be seen, but would hide an answer in its passage."""
    text = re.sub(r"[\xa0\u202f]", " ", _INVISIBLE.sub("", text))
    return unicodedata.normalize("NFC", text).strip()
