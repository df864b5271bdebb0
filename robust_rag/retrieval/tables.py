"""Tables as lines of text, so that a row makes sense in whichever passage it lands."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import TypeAlias

from robust_rag.retrieval.sections import NAME_CHARS
from robust_rag.retrieval.text import single_spaced

Row: TypeAlias = Sequence[str]
"""A merged cell's text is given at every position that it covers; see `Merged`."""

_NUMBER = re.compile(r"[-+−(]?[$€£¥]? ?\d[\d .,'/:-]*[%$€£)]?")
_PERIOD = re.compile(r"(?:19|20)\d\d(?:[-/]\d\d)?")  # 2025, 2025-01, 2024/25
_UNIT = re.compile(r"[$€£¥%]|°[CF]|[(\[][^\d]{1,12}[)\]]|USD|EUR|GBP|[kcm]?[mgl]|k?Wh?|pcs")
_GROUP_CHARS = 300  # rows without column names are grouped in paragraphs that a passage holds whole


class Merged(str):
    """The text of a merged cell in a column after its first, as against an equal value."""

    __slots__ = ()


def with_text(cell: str, text: str) -> str:
    """The cell with another text. It stays merged if it was."""
    return Merged(text) if isinstance(cell, Merged) else text


def table_text(
    rows: Iterable[Row],
    *,
    header_rows: int = 0,
    expect_header: bool = False,
    headerless: bool = False,
) -> str:
    """A line for each row, as "Part: KT-1 | Price: 10".

    Args:
        header_rows: How many rows the document marks as column names. With none, the first row
            is taken if it reads as names. Where that is in doubt, it is repeated above the rows.
        expect_header: The format has column names by custom, so two columns of words leave no
            doubt. Elsewhere they may be fields with their values.
        headerless: The document could mark a header and does not, so the first row is taken only
            if it has names above columns of numbers.
    """
    table = [[with_text(cell, single_spaced(cell)) for cell in row] for row in rows]
    has_empty_corner = header_rows > 0 and any(table[0]) and not table[0][0]
    start = 0 if has_empty_corner else header_position(table)
    captions = [_joined(dict.fromkeys(filter(None, row))) for row in table[:start] if any(row)]
    body = [row for row in table[start:] if any(row)]
    count = header_rows - start
    if count <= 0:
        count = _guess_header_rows(body, expect_header, headerless)
    if 0 < count < len(body) and _is_units_row(body[count], body[count + 1 :]):
        body[count] = ["" if cell == "-" else cell for cell in body[count]]
        count += 1
    if 0 < count < len(body):
        columns = zip_longest(*body[:count], fillvalue="")
        names = [" ".join(dict.fromkeys(filter(None, column))) for column in columns]
        lines = [_labelled(row, names) for row in body[count:] if row != body[0]]
        unused = [name for i, name in enumerate(names) if not _is_filled(body[count:], i)]
        lines += [f"Empty columns: {_joined(filter(None, unused))}"] if any(unused) else []
        return "\n".join([*captions, *lines])
    return "\n".join([*captions, "\n\n".join(_grouped(body))])


def header_position(rows: Sequence[Row]) -> int:
    """The number of rows above the table proper, such as its title and its date."""
    widths = [_count_cells(row) for row in rows]
    widest = max(widths, default=0)
    least = min(widest, max(2, widest // 2 + 1))
    for position, row in enumerate(rows):
        if widths[position] >= min(least, 2) and sum(map(bool, row)) >= least:
            return position
        if widest == len(row) == 2 and row[1] and not row[0]:  # the corner is left empty
            return position
    return 0


def cell_kind(cell: str) -> str:
    """One of "number", "text", and "" for an empty cell."""
    if not cell:
        return ""
    return "number" if _NUMBER.fullmatch(cell) else "text"


def reads_as_names(row: Row) -> bool:
    """Years and months may name columns, but other numbers are data."""
    names = [cell for cell in row if cell]
    has_data = any(_NUMBER.fullmatch(name) and not _PERIOD.fullmatch(name) for name in names)
    has_prose = any(len(name) > NAME_CHARS or name.endswith(":") for name in names)
    return len(names) > 1 and not has_data and not has_prose


def _guess_header_rows(rows: Sequence[Row], expect_header: bool, headerless: bool) -> int:
    if len(rows) < 2 or not reads_as_names(rows[0]):
        return 0
    if len(rows) > 2 and _is_grouped_header(*rows[:3]):
        return 2
    if headerless and not any(map(_is_name_above_numbers, zip_longest(*rows, fillvalue=""))):
        return 0
    if expect_header or any(sum(map(bool, row)) > 2 for row in rows):
        return 1
    above_numbers = all(_pattern(row)[-1] == "number" for row in rows[1:])
    return int(above_numbers and len(rows) > 2 and _pattern(rows[0])[-1] == "text")


def _is_name_above_numbers(column: Sequence[str]) -> bool:
    name, *cells = column
    values = list(filter(None, cells))
    if not name or set(map(cell_kind, values)) != {"number"}:
        return False
    return cell_kind(name) == "text" or not all(map(_PERIOD.fullmatch, values))


def _is_grouped_header(groups: Row, names: Row, first: Row) -> bool:
    """Whether a name such as "Q1", merged or followed by gaps, is above "Jan" and "Feb".

    A name that is merely repeated counts only if the second row has no first cell of its own.
    """
    has_spans = any(not cell or isinstance(cell, Merged) for cell in groups[1:])
    if names[0] in ("", groups[0]):
        has_spans |= any(cell == left for left, cell in pairwise(groups))
    is_unlike_data = "number" in _pattern(first) and _pattern(names) != _pattern(first)
    return has_spans and all(names[1:]) and reads_as_names(names) and is_unlike_data


def _is_units_row(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row holds only units, such as "$" or "(kg)", above numbers."""
    units = {column: cell for column, cell in enumerate(row) if cell not in ("", "-")}
    if not units or not all(map(_UNIT.fullmatch, units.values())):
        return False
    under = (data[column] for data in below for column in units if column < len(data))
    return set(map(cell_kind, under)) - {""} == {"number"}


def _count_cells(row: Row) -> int:
    """The number of filled cells, in which a merged one counts once."""
    return sum(bool(cell) and not isinstance(cell, Merged) for cell in row)


def _pattern(row: Row) -> tuple[str, ...]:
    return tuple(map(cell_kind, row))


def _is_filled(rows: Sequence[Row], column: int) -> bool:
    return any(column < len(row) and row[column] for row in rows)


def _is_note(row: Row) -> bool:
    """Whether one text is merged across the whole table."""
    is_one_cell = all(isinstance(cell, Merged) for cell in row[1:])
    return len(row) > 2 and is_one_cell and not _NUMBER.fullmatch(row[0])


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
