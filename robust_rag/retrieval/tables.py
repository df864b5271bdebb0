"""Tables as lines of text, so that a row makes sense in whichever passage it lands."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise, zip_longest
from typing import TypeAlias

from robust_rag.retrieval.sections import NAME_CHARS
from robust_rag.retrieval.text import single_spaced

Row: TypeAlias = Sequence[str]
"""A merged cell's text is given at every position that it covers."""

_NUMBER = re.compile(r"[-+−(]?[$€£¥]? ?\d[\d .,'/:-]*[%$€£)]?")
_PERIOD = re.compile(r"(?:19|20)\d\d(?:[-/]\d\d)?")  # 2025, 2025-01, 2024/25
_GROUP_CHARS = 300  # rows without column names are grouped in paragraphs that a passage holds whole


def table_text(rows: Iterable[Row], *, header_rows: int = 0, expect_header: bool = False) -> str:
    """A line for each row, as "Part: KT-1 | Price: 10".

    Args:
        header_rows: How many rows the document marks as column names. With none, the first row
            is taken if it reads as names. Where that is in doubt, it is repeated above the rows.
        expect_header: The format has column names by custom, so two columns of words leave no
            doubt. Elsewhere they may be fields with their values.
    """
    table = [[single_spaced(cell) for cell in row] for row in rows]
    has_empty_corner = header_rows > 0 and any(table[0]) and not table[0][0]
    start = 0 if has_empty_corner else header_position(table)
    captions = [_joined(dict.fromkeys(filter(None, row))) for row in table[:start] if any(row)]
    body = [row for row in table[start:] if any(row)]
    count = header_rows - start
    if count <= 0:
        count = _guess_header_rows(body, expect_header)
    if 0 < count < len(body):
        columns = zip_longest(*body[:count], fillvalue="")
        names = [" ".join(dict.fromkeys(filter(None, column))) for column in columns]
        lines = [_labelled(row, names) for row in body[count:] if row != body[0]]
        unused = [name for i, name in enumerate(names) if not _is_filled(body[count:], i)]
        lines += [f"Empty columns: {_joined(filter(None, unused))}"] if any(unused) else []
        return "\n".join([*captions, *lines])
    return "\n".join([*captions, "\n\n".join(_grouped(body))])


def sheet_tables(rows: Iterable[Row]) -> list[list[Row]]:
    """The tables on a sheet. After an empty row, one starts only with a new row of names."""
    tables: list[list[Row]] = []
    kinds: dict[int, set[str]] = {}  # of the data in each column of the last table
    for is_filled, group in groupby(rows, key=any):
        if not is_filled:
            continue
        block = list(group)
        first, *below = block[header_position(block) :]
        if not tables or (below and reads_as_names(first) and _is_new_table(first, below, kinds)):
            tables.append(block)
            kinds, data = {column: set() for column, cell in enumerate(first) if cell}, below
        else:
            tables[-1] += block
            data = block
        for column, found in _kinds(data).items():
            if column in kinds or any(found):
                kinds.setdefault(column, set()).update(found)
    return tables


def header_position(rows: Sequence[Row]) -> int:
    """The number of rows above the table proper, such as its title and its date."""
    widths = [len(set(filter(None, row))) for row in rows]
    widest = max(widths, default=0)
    least = min(widest, max(2, widest // 2 + 1))
    for position, row in enumerate(rows):
        if widths[position] >= min(least, 2) and sum(map(bool, row)) >= least:
            return position
        if widest == len(row) == 2 and row[1] and not row[0]:  # the corner is left empty
            return position
    return 0


def reads_as_names(row: Row) -> bool:
    """Years and months may name columns, but other numbers are data."""
    names = [cell for cell in row if cell]
    has_data = any(_NUMBER.fullmatch(name) and not _PERIOD.fullmatch(name) for name in names)
    has_prose = any(len(name) > NAME_CHARS or name.endswith(":") for name in names)
    return len(names) > 1 and not has_data and not has_prose


def _guess_header_rows(rows: Sequence[Row], expect_header: bool) -> int:
    if len(rows) < 2 or not reads_as_names(rows[0]):
        return 0
    if len(rows) > 2 and _is_grouped_header(*rows[:3]):
        return 2
    if expect_header or any(sum(map(bool, row)) > 2 for row in rows):
        return 1
    above_numbers = all(_pattern(row)[-1] == "number" for row in rows[1:])
    return int(above_numbers and len(rows) > 2 and _pattern(rows[0])[-1] == "text")


def _is_grouped_header(groups: Row, names: Row, first: Row) -> bool:
    """Whether a name such as "Q1", merged or followed by gaps, is above "Jan" and "Feb"."""
    has_spans = any(cell in ("", left) for left, cell in pairwise(groups))
    is_unlike_data = "number" in _pattern(first) and _pattern(names) != _pattern(first)
    return has_spans and all(names[1:]) and reads_as_names(names) and is_unlike_data


def _is_new_table(first: Row, below: Sequence[Row], above: dict[int, set[str]]) -> bool:
    """Whether these rows differ from the table above in their columns, or in holding numbers."""
    for column, under in _kinds(below).items():
        known = above.get(column, set())
        if column >= len(first) or not first[column]:
            if known and "" not in known and not any(under):  # a narrower table
                return True
            continue
        was_numbers = known - {""} == {"number"}
        turns_to_numbers = known - {""} == {"text"} and under - {""} == {"number"}
        if column not in above or was_numbers or turns_to_numbers:
            return True
    return False


def _kinds(rows: Iterable[Row]) -> dict[int, set[str]]:
    """What the cells of each column are: "number", "text", or "" for empty."""
    columns = zip_longest(*set(map(_pattern, rows)), fillvalue="")
    return dict(enumerate(map(set, columns)))


def _pattern(row: Row) -> tuple[str, ...]:
    return tuple("number" if _NUMBER.fullmatch(cell) else "text" if cell else "" for cell in row)


def _is_filled(rows: Sequence[Row], column: int) -> bool:
    return any(column < len(row) and row[column] for row in rows)


def _is_note(row: Row) -> bool:
    """Whether one text is merged across the whole table."""
    return len(row) > 2 and len(set(row)) == 1 and not _NUMBER.fullmatch(row[0])


def _labelled(row: Row, names: Row) -> str:
    if _is_note(row):
        return row[0]
    pairs = zip_longest(names, row, fillvalue="")
    return _joined(f"{name}: {cell}" if name else cell for name, cell in pairs if cell)


def _grouped(rows: Sequence[Row]) -> Iterator[str]:
    lines = [row[0] if _is_note(row) else _joined(row).rstrip("| ").lstrip() for row in rows]
    repeated = lines[:1] if rows and reads_as_names(rows[0]) else []
    group, size = lines[:1], 0
    for line in lines[1:]:
        if size and size + len(line) > _GROUP_CHARS:
            yield "\n".join(group)
            group, size = [*repeated], 0
        group.append(line)
        size += len(line) + 1
    yield "\n".join(group)


def _joined(cells: Iterable[str]) -> str:
    return " | ".join(cells)
