"""What every retriever takes and gives. This module is quick to import."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from robust_rag.answer import Passage
from robust_rag.errors import InputError
from robust_rag.retrieval.text import clean

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_K = 4
EXACT_LIMIT = 100_000
"""The most passages that an index searches exactly, unless it is told otherwise."""


@dataclass(frozen=True, kw_only=True)
class Hit(Passage):
    """A passage that a search found."""

    title: str
    headings: tuple[str, ...] = ()
    """The headings that it stands under in its document, outermost first."""
    score: float
    """Its cosine with the question. An index also ranks by words, so a later hit may score more."""

    @property
    def heading_path(self) -> str:
        """Its title and headings, as "Catalogue > Kettles > Warranty"."""
        return heading_path(self.title, self.headings)

    def titled(self) -> Passage:
        """The passage under its heading path, which often alone says what "it" or "she" means."""
        text = with_title(self.heading_path, self.text)
        return Passage(text, self.source, self.date, self.priority)

    def with_headings(self) -> str:
        """The text under its headings, for a framework that shows a model nothing else."""
        return with_title(heading_path("", self.headings), self.text)

    def metadata(self) -> dict[str, str | int | None]:
        """Flat JSON values for a framework's document. What the passage lacks is left out."""
        optional: dict[str, str | int | None] = {
            "headings": heading_path("", self.headings),
            "date": self.date.isoformat() if self.date else None,
            "priority": self.priority,
        }
        given = {name: value for name, value in optional.items() if value}
        return {"title": self.title, "source": self.source, **given}


@runtime_checkable
class Retriever(Protocol):
    def search(self, question: str, k: int = DEFAULT_K) -> list[Hit]:
        """Up to k passages, best first."""


def heading_path(title: str, headings: Iterable[str]) -> str:
    return " > ".join(dict.fromkeys(filter(None, (title, *headings))))


def with_title(title: str, text: str) -> str:
    return f"{title}\n{text}" if title else text


def checked_question(question: str) -> str:
    """The question, cleaned as passages are."""
    if not isinstance(question, str):
        raise InputError(f"The question is of type {type(question).__name__}; give a string.")
    if not (cleaned := clean(question)):
        raise InputError("The question is empty.")
    return cleaned


def check_count(name: str, value: int, least: int = 1) -> None:
    if type(value) is not int or value < least:
        raise InputError(f"{name} is {value!r}; use a whole number from {least}.")
