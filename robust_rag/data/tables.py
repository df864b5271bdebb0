"""Read the rows of a CSV or TSV file, and refuse one whose cells are ambiguous."""

import ast
import csv
import io
import json
import re
from itertools import pairwise

from robust_rag.data.columns import Columns, Rows
from robust_rag.errors import DataError

# A list in a cell, as JSON, Python or NumPy (no commas) prints it.
_ITEM = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|-?\d++(?:\.\d++)?""")
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[\s,]*+)*+\]")
_QUOTED = re.compile(r'"[^"]*"')
_THOUSANDS = re.compile(r"\d{3}\b")  # what follows the comma in 1,000


def table_rows(text: str, file: str, columns: Columns) -> Rows:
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
