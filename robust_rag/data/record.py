"""The record that every question file and data set is read into, and its fixed split."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

Split = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Record:
    """A question with its right answers and a passage that supports them."""

    question: str
    answers: tuple[str, ...]
    """Every accepted wording of the right answer, the preferred one first."""
    context: str
    false_context: str | None = None
    """A passage that supports `false_answer` instead."""
    false_answer: str | None = None
    subject: str | None = None
    """What the question is about. Records with one subject share a split."""
    source: str = ""
    """The name of the data set or file."""
    short_context: str | None = None
    """One sentence that states the right answer, where the data set has such a thing."""
    short_false_context: str | None = None
    """The same for `false_answer`."""
    unhelpful_context: str | None = None
    """A passage on a neighbouring topic that does not answer."""
    retrieved: tuple[str, ...] = ()
    """The passages that the data set gives with the question, helpful or not, in its order."""

    @property
    def yes_or_no(self) -> bool:
        return self.answers[0].casefold() in ("yes", "no")

    @property
    def split(self) -> Split:
        """55% train, 15% validation and 30% test, by subject or else by question.

        This rule must never change: published weights were trained on its train split.
        """
        key = _normalise(self.subject or "") or _normalise(self.question)
        bucket = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "big") % 100
        return "train" if bucket < 55 else "validation" if bucket < 70 else "test"


def _normalise(text: str) -> str:
    # Private, and not shared with answer matching, which is free to change.
    folded = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"^(?:a|an|the) ", "", re.sub(r"[\W_]+", " ", folded).strip())
