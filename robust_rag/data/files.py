"""Read a user's question file, or the rows of another: JSON Lines, JSON, CSV or TSV."""

import ast
import csv
import io
import json
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import charset_normalizer

from robust_rag.data.record import Record
from robust_rag.errors import DataError

Rows = Iterator[tuple[str, Any]]  # (the place to name in an error, the row)

_REQUIRED = ("question", "answers", "context")
_PASSAGES = ("context", "false_context", "unhelpful_context")
_OPTIONAL = (*_PASSAGES[1:], "false_answer", "subject", "short_context", "short_false_context")
_FIELDS = {name.replace("_", ""): name for name in _REQUIRED + _OPTIONAL} | {"answer": "answers"}
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")  # spreadsheets save tab-separated files as .txt

# A list in a cell, as JSON, Python or NumPy (no commas) prints it.
_ITEM = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|-?\d++(?:\.\d++)?""")
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[\s,]*+)*+\]")
# A file pasted from a chat, inside a Markdown code fence. The group keeps line numbers right.
_FENCED = re.compile(r"\A```\w*(\n.*\n)```\s*\Z", re.DOTALL)
_QUOTED = re.compile(r'"[^"]*"')
_THOUSANDS = re.compile(r"\d{3}\b")  # what follows the comma in 1,000
_INVISIBLE = re.compile(r"[\0\u200b\ufeff]|\x1b\[[\d;]*m")  # the last: a terminal's colour code


@dataclass(frozen=True)
class Columns:
    """The fields of one kind of file, and the names that they go by."""

    kind: str
    """What an error calls such a file."""
    fields: Mapping[str, str]
    """The field for each name, which is in lower case and has only letters and digits."""
    required: tuple[str, ...]
    passages: tuple[str, ...]
    """The fields that hold a passage or a list of them."""

    def field(self, name: str) -> str | None:
        return self.fields.get(re.sub(r"[\W_]", "", name.casefold()))

    def check_names(self, names: Iterable[str], where: str) -> None:
        found: dict[str, str] = {}
        for name in names:
            if field := self.field(name):
                if field in found:
                    raise DataError(f"{where}: has both '{found[field]}' and '{name}'; keep one.")
                found[field] = name
        for field in self.required:
            if field not in found:
                raise DataError(f"{where}: '{field}' is missing; found {list(names)}.")

    def values(self, row: Any, where: str) -> dict[str | None, Any]:
        """A row's values by field."""
        if not isinstance(row, dict):
            raise DataError(f"{where}: expected an object with {', '.join(self.required)}.")
        self.check_names(row, where)
        return {self.field(name): value for name, value in row.items()}


_QUESTIONS = Columns("question file", _FIELDS, _REQUIRED, _PASSAGES)


def read_file(path: str | os.PathLike[str]) -> list[Record]:
    """Read every question in a file, or raise a `DataError` naming the line at fault."""
    path = Path(path)
    records = [_record(row, where, path.name) for where, row in read_rows(path)]
    if not records:
        raise DataError(f"{path}: the file holds no questions.")
    return records


def read_rows(path: Path, columns: Columns = _QUESTIONS) -> Rows:
    suffixes = _JSON_SUFFIXES + _TABLE_SUFFIXES
    if path.suffix.lower() not in suffixes:
        raise DataError(f"{path}: a {columns.kind}'s name ends in one of {', '.join(suffixes)}.")
    text = _FENCED.sub(r"\1", _read_text(path))
    if path.suffix.lower() in _JSON_SUFFIXES:
        return json_rows(text, str(path))
    return _table_rows(text, str(path), columns)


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


def _table_rows(text: str, file: str, columns: Columns) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text).readlines()
    above, delimiter = _find_header(lines, file, columns)
    # Skipping spaces reads `a, "b, c"` as two cells; `strict` catches an unclosed quote.
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    where = f"{file}, line {above + 1}"
    try:
        names = next(reader)
        header = _trim(names)
        columns.check_names(header, where)
        while True:
            start = above + reader.line_num
            where = f"{file}, line {start + 1}"
            if (untrimmed := next(reader, None)) is None:
                return
            cells = _trim(untrimmed)
            if len(cells) > len(header):
                raise DataError(
                    f"{where}: {len(cells)} cells under {len(header)} column names. "
                    f"Put double quotes around a cell that holds {delimiter!r}."
                )
            if cells and cells != header:
                written = "".join(lines[start : above + reader.line_num])
                spare_cells = len(untrimmed) - len(names)
                _refuse_split_cell(header, cells, written, delimiter, spare_cells, where, columns)
                cells += [""] * (len(header) - len(cells))
                pairs = zip(header, cells, strict=True)
                yield where, {name: _cell(name, cell, where, columns) for name, cell in pairs}
    except csv.Error as error:
        raise DataError(
            f"{where}: unbalanced quotes ({error}). Put double quotes around a cell that "
            "holds any, and double those inside it."
        ) from error


def _refuse_split_cell(
    header: list[str],
    cells: list[str],
    written: str,
    delimiter: str,
    spare_cells: int,
    where: str,
    columns: Columns,
) -> None:
    """An unquoted delimiter can hide, where the row's last columns are empty or left out.

    `written` is the row's text, and `spare_cells` how many more cells it has than the header.
    """
    written = _QUOTED.sub('""', written)
    spaces_every_delimiter = not re.search(rf"[{delimiter}][^\s{delimiter}]", written)
    for name, (left, right) in zip(header, pairwise(cells), strict=False):
        if not (left and right):
            continue
        is_passage = columns.field(name) in columns.passages
        reads_as_prose = delimiter in ",;" and f"{left}{delimiter} {right}" in written
        runs_on = is_passage and left[-1].isalnum() and right.endswith(".")
        splits_number = left[-1].isdigit() and _THOUSANDS.match(right)
        is_split = (
            (reads_as_prose and (runs_on or not spaces_every_delimiter))
            or (is_passage and splits_number and f"{left},{right}" in written)
            or (is_passage and spare_cells > 0 and f"{left}{delimiter}{right}" in written)
        )
        if is_split:
            raise DataError(
                f"{where}: the {delimiter!r} after {left[-40:]!r} may belong to the text of "
                f"'{name}', which would be cut short there. Put double quotes around that cell."
            )


def _find_header(lines: list[str], file: str, columns: Columns) -> tuple[int, str]:
    """Return the number of lines above the column names, and the delimiter between them."""
    for above, line in enumerate(lines):
        for delimiter in ",;\t|":
            names = next(csv.reader([line], delimiter=delimiter))
            if len({columns.field(name) for name in names}.intersection(columns.required)) > 1:
                return above, delimiter
    raise DataError(f"{file}: no line names the columns {', '.join(columns.required)}.")


def _trim(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _cell(name: str, cell: str, where: str, columns: Columns) -> str | list[str]:
    """Unpack a cell that stands for a list."""
    field = columns.field(name)
    if field in ("answers", *columns.passages) and _LIST.fullmatch(cell):
        try:
            return [_unquote(item) for item in _ITEM.findall(cell)]
        except (SyntaxError, ValueError) as error:
            raise DataError(f"{where}: the list in '{field}' is malformed ({error}).") from error
    if field != "answers":
        return cell
    if cell.startswith("[") and (cell.endswith("]") or "]" not in cell):
        raise DataError(f'{where}: cannot read the answers {cell}. Write ["a", "b"] or a|b.')
    return cell.split("|")


def _unquote(item: str) -> str:
    if item.startswith('"'):
        try:
            return json.loads(item, strict=False)
        except json.JSONDecodeError:  # Python also uses double quotes, with other escapes
            return ast.literal_eval(item)
    return ast.literal_eval(item) if item.startswith("'") else item


def clean(text: str) -> str:
    """Even out differences that cannot be seen, but would hide an answer in its passage."""
    text = re.sub(r"[\xa0\u202f]", " ", _INVISIBLE.sub("", text))
    return unicodedata.normalize("NFC", text).strip()


def _record(row: Any, where: str, source: str) -> Record:
    values = _QUESTIONS.values(row, where)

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
