"""What every retriever takes and gives. This module is quick to import."""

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
    score: float
    """Its cosine with the question."""

    def titled(self) -> Passage:
        """The passage under its title, which often alone says whom "she" or "the film" means."""
        return Passage(with_title(self.title, self.text), self.source)


@runtime_checkable
class Retriever(Protocol):
    def search(self, question: str, k: int = DEFAULT_K) -> list[Hit]:
        """Up to k passages, best first."""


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
