"""Divide a spreadsheet's rows into tables.

An empty row may stand between two tables, or between two groups of one table's rows.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from robust_rag.retrieval.tables import Row, cell_kind, header_position, reads_as_names, table_text

_DIGIT = re.compile(r"\d")


class Role(Enum):
    """What a row is to the rows around it."""

    HEADER = auto()
    """It names the columns of a new table."""
    HEADERLESS = auto()
    """It starts a new table, and is not known to name the columns."""
    DATA = auto()
    """It goes on with the table above."""


class SheetRow(NamedTuple):
    cells: Row
    role: Role = Role.DATA
    """As the workbook marks it. Many workbooks mark nothing."""


def sheet_texts(rows: Iterable[SheetRow]) -> list[str]:
    """The text of each table on a sheet."""
    tables: list[_Table] = []
    for is_filled, group in groupby(rows, key=lambda row: any(row.cells)):
        if not is_filled:
            continue
        block = list(group)
        start = header_position([row.cells for row in block])
        first, *below = block[start:]
        role = tables[-1].role_of(first, below) if tables else first.role
        if tables and role is Role.DATA:
            tables[-1].extend(block)
        else:
            tables.append(_Table(block[: start + 1], role))
            tables[-1].extend(below)
    return [table.text() for table in tables]


class _Table:
    """A table that the next block of rows may continue."""

    def __init__(self, top: Sequence[SheetRow], role: Role) -> None:
        """`top` is any title rows, and then the table's first row."""
        self._rows = [row.cells for row in top]
        self._first, self._role = top[-1], role
        self._values: dict[int, set[str]] = defaultdict(set)  # of each column, below the first row
        self._kinds: dict[int, set[str]] = defaultdict(set)
        self._has_plain_rows = False

    def extend(self, rows: Iterable[SheetRow]) -> None:
        for row in rows:
            self._rows.append(row.cells)
            self._has_plain_rows |= row.role is Role.DATA
            for column, cell in _filled(row.cells).items():
                self._values[column].add(cell)
                self._kinds[column].add(cell_kind(cell))

    def text(self) -> str:
        return table_text(self._rows, headerless=self._role is Role.HEADERLESS)

    def role_of(self, first: SheetRow, below: Sequence[SheetRow]) -> Role:
        """What the first row after an empty one is. In doubt, no names are put to its block."""
        if first.role is Role.HEADERLESS:
            return Role.HEADERLESS
        if not below or not reads_as_names(first.cells):
            return Role.DATA
        cells = _filled(first.cells)
        stands_out = first.role is Role.HEADER and any(row.role is Role.DATA for row in below)
        if stands_out or self._has_other_columns(cells, below):
            return Role.HEADER
        if self._marks_its_header() or not self._values or self._reads_as_data(cells, below):
            return Role.DATA
        return Role.HEADER if self._reads_as_header(cells) else Role.HEADERLESS

    def _marks_its_header(self) -> bool:
        """If so, a second table's header would be marked too."""
        return self._first.role is Role.HEADER and self._has_plain_rows

    def _has_other_columns(self, cells: dict[int, str], below: Sequence[SheetRow]) -> bool:
        """Whether the block differs from this table in its columns, or in holding numbers."""
        for column in cells:
            known = self._kinds.get(column, set())
            under = set(map(cell_kind, _column(below, column)))
            is_outside = not known and not self._first.cells[column]
            if is_outside or known == {"number"} or (known == {"text"} and under == {"number"}):
                return True
        return False

    def _reads_as_data(self, cells: dict[int, str], below: Sequence[SheetRow]) -> bool:
        """A header has no gap, and does not look like the values in its columns."""
        if len(cells) <= max(cells) - min(cells):
            return True
        for column, cell in cells.items():
            if cell in self._values.get(column, ()) or cell in _column(below, column):
                return True
            if _DIGIT.search(cell) and self._holds_codes(column):
                return True
        return False

    def _reads_as_header(self, cells: dict[int, str]) -> bool:
        """Whether the row shares a name with this table's header, or has a word under codes."""
        shares_name = not set(cells.values()).isdisjoint(self._first.cells)
        if shares_name and self._role is not Role.HEADERLESS:
            return True
        return any(map(self._holds_codes, cells))

    def _holds_codes(self, column: int) -> bool:
        """Whether every value has a digit, as "B2" and "KT-1" do."""
        return column in self._values and all(map(_DIGIT.search, self._values[column]))


def _filled(row: Row) -> dict[int, str]:
    return {column: cell for column, cell in enumerate(row) if cell}


def _column(rows: Sequence[SheetRow], column: int) -> list[str]:
    return [row.cells[column] for row in rows if row.cells[column]]
