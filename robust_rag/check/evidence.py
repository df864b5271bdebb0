"""What is known of one question over its passages, before any of it is scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Features = dict[str, float]


@dataclass(frozen=True)
class Span:
    """A passage's best candidate for the answer."""

    start: int
    text: str
    margin: float
    """Its logit over that of there being no answer."""
    logprob: float
    """Among the passage's candidates."""


class Extractor(Protocol):
    """A small model that reads one passage at a time."""

    def span(self, question: str, passage: str) -> Span: ...

    def encode(self, question: str) -> Vector: ...


@dataclass(frozen=True)
class Draft:
    """The language model's short answer, given the context."""

    answer: str | None
    logprob: float
    """Of its least likely token."""
    states: Vector | None = None
    """What Grft's gates read as it was written, where there are Grft weights."""
    gate: float | None = None


@dataclass(frozen=True)
class Memory:
    """The language model's answer with no context."""

    sentence: str
    answer: str | None
    features: Features
    """They predict whether the answer is right. Empty if only the first try was finished."""
    is_a_guess: bool = False
    """Whether it was left unfinished, as too weak to bear on the verdict."""

    @property
    def confirms_context(self) -> bool:
        return not (self.features or self.is_a_guess)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What could not be had, or was not needed, is None."""

    question: str
    passages: Sequence[str]
    spans: Sequence[Span]
    """One for each passage."""
    private_logit: float
    """That the question is about private data, where memory can only guess."""
    draft: Draft | None = None
    memory: Memory | None = None
    context_answer_logprob: float | None = None
    """How likely the context's answer is closed-book. It is needed only if memory differs."""
    gates: Mapping[str, float] = field(default_factory=dict)
    """Logits read from the draft's states."""

    @cached_property
    def context(self) -> str:
        return "\n".join(self.passages)

    @property
    def draft_answer(self) -> str | None:
        return self.draft.answer if self.draft else None
