"""The `date` and `priority` in a document's metadata, in the forms that people write them."""

import datetime
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from robust_rag.answer import Passage

log = logging.getLogger(__name__)

_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ].*)?")
_NAMED_MONTH = ("%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y")
_WHOLE = re.compile(r"([-+]?\d{1,9})(?:\.0+)?")  # pandas writes 2.0 in a column with gaps

FORMS = {"date": "2025-03-31", "priority": "a whole number"}
"""How to write each."""


def passage_with(text: str, source: str | None, metadata: Mapping[str, object]) -> Passage:
    """A value that cannot be read is left out, since the key may mean something else there."""
    day, priority = read_date(metadata.get("date")), read_priority(metadata.get("priority"))
    for name, value in (("date", day), ("priority", priority)):
        if value is None and written(metadata.get(name)):
            _warn_once(name)
    return Passage(text, source, day, priority or 0)


def written(value: object) -> str:
    return "" if value is None else str(value).strip()


def read_date(value: object) -> datetime.date | None:
    """Forms such as 01/02/2025 are refused, since they mean two days."""
    text = written(value)
    if parts := _YEAR_FIRST.fullmatch(text):
        with suppress(ValueError):
            return datetime.date(*map(int, parts.groups()))
    for form in _NAMED_MONTH if text else ():
        with suppress(ValueError):
            return datetime.datetime.strptime(re.sub("[,-]", " ", text), form).date()
    return None


def read_priority(value: object) -> int | None:
    number = _WHOLE.fullmatch(written(value))
    return int(number[1]) if number else None


@lru_cache
def _warn_once(name: str) -> None:
    log.warning(f"A document's {name} cannot be read, and is ignored; write it as {FORMS[name]}.")
