"""Walk a data set's rows, and name the one that does not fit its schema."""

import csv
import gzip
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from robust_rag.data.columns import Rows
from robust_rag.data.row_files import json_rows
from robust_rag.errors import DataError

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Skip(Exception):
    """A sound row that makes no record. The message says why, for the log."""


def rows_of(paths: Iterable[Path]) -> Rows:
    """The rows of pinned files, whose format and encoding are known."""
    for path in paths:
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rt", encoding="utf-8", newline="") as lines:
            if path.suffix == ".csv":
                table = csv.DictReader(lines)
                yield from ((f"{path}, row {n}", row) for n, row in enumerate(table, 1))
            else:
                yield from json_rows(lines.read(), str(path))


def nested(rows: Rows, field: str) -> Rows:
    """The items of a list that each row holds."""
    for where, row in rows:
        with blame(where):
            items = list(row[field])
        yield from ((f"{where}, item {n} of '{field}'", item) for n, item in enumerate(items, 1))


def paired(rows: Rows) -> Rows:
    """A reformatted sample's rows, two to a question, as (supportive, conflicting)."""
    for where, first in rows:
        place, second = next(rows, (where, first))
        sides = {}
        for at, row in ((where, first), (place, second)):
            with blame(at):
                sides[text(row, "ck_relation"), text(row, "question")] = row
        wanted = [(side, text(first, "question")) for side in ("supportive", "conflicting")]
        if set(sides) != set(wanted):
            raise DataError(f"{where}: the next row must give this question's other side.")
        yield f"{where} or the next", [sides[key] for key in wanted]


def convert(rows: Rows, parse: Callable[[Any], T]) -> list[T]:
    """Parse each row, and log how many were skipped for each reason."""
    parsed: list[T] = []
    skipped: dict[str, list[str]] = {}
    for where, row in rows:
        try:
            with blame(where):
                parsed.append(parse(row))
        except Skip as reason:
            skipped.setdefault(str(reason), []).append(where)
    for why, places in skipped.items():
        logger.info("Skipped %d of the rows (%s), first %s.", len(places), why, places[0])
    return parsed


@contextmanager
def blame(where: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise DataError(f"{where}: {error} is missing.") from error
    except (AttributeError, IndexError, SyntaxError, TypeError, ValueError) as error:
        raise DataError(f"{where}: does not fit the data set's schema ({error}).") from error


def text(row: Any, field: str) -> str:
    """A field that must hold text, trimmed."""
    value = row[field]
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"'{field}' must hold text, not {value!r:.60}")
    return value.strip()


def texts(row: Any, field: str) -> list[str]:
    """A field that must hold a list of texts, trimmed. Empty ones are dropped."""
    value = row[field]
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"'{field}' must hold a list of texts, not {value!r:.60}")
    return [item.strip() for item in value if item.strip()]


def wordings(answer: str, aliases: Iterable[str]) -> tuple[str, ...]:
    """An answer and its aliases, but for short ones ("pol", "LA") that unrelated replies hold."""
    return tuple(dict.fromkeys([answer, *(alias for alias in aliases if len(alias) >= 4)]))
