"""The date and priority that a document's front matter or JSON fields give it."""

import logging
from collections.abc import Mapping

from robust_rag.metadata import FORMS, read_date, read_priority, written
from robust_rag.retrieval.sections import Document
from robust_rag.retrieval.text import one_line

log = logging.getLogger(__name__)


class TrustReader:
    """Reads one file's fields. A bad value is left out, with one warning for each field name."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def apply(self, document: Document, fields: Mapping[str, object], place: str) -> Document:
        day, priority = read_date(fields.get("date")), read_priority(fields.get("priority"))
        for name, value in (("date", day), ("priority", priority)):
            if value is None and (text := written(fields.get(name))):
                self._warn(place, name, text)
        priority = document.priority if priority is None else priority
        return document._replace(date=day or document.date, priority=priority)

    def _warn(self, place: str, name: str, value: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            message = f"{place}: the {name} {value!r:.60} is ignored; write it as {FORMS[name]}."
            log.warning(one_line(message))
