"""The date and priority that a document's front matter or JSON fields give it."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime

from robust_rag.retrieval.sections import Document
from robust_rag.retrieval.text import one_line

log = logging.getLogger(__name__)

_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ].*)?")
_NAMED_MONTH = ("%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y")
_WHOLE = re.compile(r"([-+]?\d{1,9})(?:\.0+)?")  # pandas writes 2.0 in a column with gaps


class TrustReader:
    """Reads one file's fields. A bad value is left out, with one warning for each field name."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def apply(self, document: Document, fields: Mapping[str, object], place: str) -> Document:
        if text := _text(fields.get("date")):
            if day := _day(text):
                document = document._replace(date=day)
            else:
                self._warn(place, "date", text, "2025-03-31")
        if text := _text(fields.get("priority")):
            if number := _WHOLE.fullmatch(text):
                document = document._replace(priority=int(number[1]))
            else:
                self._warn(place, "priority", text, "a whole number")
        return document

    def _warn(self, place: str, name: str, value: str, form: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            message = f"{place}: the {name} {value!r:.60} is ignored; write it as {form}."
            log.warning(one_line(message))


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()


def _day(text: str) -> date | None:
    """Forms such as 01/02/2025 are refused, since they mean two days."""
    if parts := _YEAR_FIRST.fullmatch(text):
        with suppress(ValueError):
            return date(*map(int, parts.groups()))
    for form in _NAMED_MONTH:
        with suppress(ValueError):
            return datetime.strptime(re.sub("[,-]", " ", text), form).date()
    return None
