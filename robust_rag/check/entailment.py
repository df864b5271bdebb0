"""What the check needs of a trained verifier, as texts and numbers."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import BaseModel, FiniteFloat, PositiveInt

from robust_rag.check.calibration import Linear

CONFIG_FILE = "verifier.json"
WEIGHTS_FILE = "verifier.safetensors"
GUARD_FILE = "guard.safetensors"
VERIFIER_FILES = (CONFIG_FILE, WEIGHTS_FILE, GUARD_FILE)

Label = Literal["entailed", "neutral", "contradicted", "chatter", "refusal"]
"""The three classes of natural language inference, and two for sentences that claim nothing."""

HeadName = Literal["passages_answer", "claim_answers", "opening", "yes_or_no", "later", "rivals"]


class Pair(NamedTuple):
    """The hypothesis is a claim, a question, or a question and then a claim."""

    premise: str
    hypothesis: str


class Entailment(NamedTuple):
    """The logit of each `Label`. For a question alone, entailed is yes, and contradicted is no."""

    entailed: float
    neutral: float
    contradicted: float
    chatter: float
    refusal: float
    answers: float
    """That the premise answers the question, and that the claim, if there is one, is its answer."""

    @property
    def support(self) -> float:
        """The logit that a claim is entailed."""
        return self.entailed - _logsumexp(self.neutral, self.contradicted)

    @property
    def contradiction(self) -> float:
        return self.contradicted - _logsumexp(self.neutral, self.entailed)

    @property
    def claim(self) -> float:
        """The logit that the hypothesis claims anything."""
        return _logsumexp(*self[:3]) - _logsumexp(self.chatter, self.refusal)


class PhraseModel(BaseModel, frozen=True):
    """A logit from the words and pairs of words that a text has."""

    bias: FiniteFloat = -1.0
    weights: dict[str, FiniteFloat] = {}

    def __call__(self, text: str) -> float:
        return self.bias + sum(self.weights.get(phrase, 0.0) for phrase in phrases(text))


class GuardConfig(BaseModel, frozen=True):
    encoder: str
    """A BERT-like model, or the reranker."""
    revision: str | None = None
    layers: PositiveInt
    """How many of its lower layers are kept. The top ones make all of a text's tokens alike."""
    threshold: FiniteFloat = 0.0
    """The logit from which a sentence is an instruction for the model."""


class VerifierConfig(BaseModel, frozen=True):
    format: Literal[1] = 1
    encoder: str
    """A DeBERTa-v3 classifier for natural language inference, which the weights adapt."""
    encoder_revision: str | None
    reranker: str
    reranker_revision: str | None
    guard: GuardConfig
    heads: dict[HeadName, Linear] = {}
    refusal: PhraseModel = PhraseModel()
    """That a sentence declines to answer. The encoder takes many such sentences for claims."""
    recipe: dict[str, Any] = {}


class Verifier(Protocol):
    config: VerifierConfig

    def relevance(self, question: str, texts: Sequence[str]) -> list[float]:
        """The reranker's logit for each text."""

    def entail(self, pairs: Sequence[Pair]) -> list[Entailment]: ...

    def instructions(self, text: str, spans: Sequence[tuple[int, int]]) -> list[float]:
        """For each slice of the text, the logit that it is addressed to the model."""


Verifiers = Callable[[bool], Verifier]
"""Gives the multilingual verifier for True, and the English one for False."""


def phrases(text: str) -> list[str]:
    words = re.findall(r"\w+", text.casefold())
    return sorted({*words, *map(" ".join, pairwise(words))})


def _logsumexp(*logits: float) -> float:
    top = max(logits)
    return top + math.log(sum(math.exp(logit - top) for logit in logits))
