"""A calibration: small linear heads, and thresholds by rate of false alarms."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from robust_rag.check.evidence import Draft, Vector
from robust_rag.errors import AdapterError
from robust_rag.generators import Capabilities

GENERAL_FILE = Path(__file__).parent / "general.json"
EVERYTHING = Capabilities(prefill=True, logprobs=True, sampling=True, scoring=True)

HeadName = Literal[
    "passage_answers",
    "no_answer",
    "memory_correct",
    "conflict",
    "answer_correct",
    "answer_correct_without_memory",
]


class Linear(BaseModel, frozen=True):
    """A logit from named features."""

    bias: FiniteFloat
    weights: dict[str, FiniteFloat]

    def __call__(self, features: Mapping[str, float]) -> float:
        if unknown := self.weights.keys() - features.keys():
            raise AdapterError(
                f"The judge weighs {min(unknown)!r}, which this robust-rag does not compute."
            )
        return self.bias + sum(weight * features[name] for name, weight in self.weights.items())


class Probe(BaseModel, frozen=True):
    """A logit from a vector of hidden states."""

    bias: FiniteFloat
    weights: list[FiniteFloat]

    def __call__(self, states: Vector) -> float:
        return self.bias + float(np.dot(self.weights, states[: len(self.weights)]))


class Thresholds(BaseModel, frozen=True):
    """Logits above which each alarm is raised. Together they flagged `rate` of true contexts."""

    rate: float
    no_answer: float
    dispute: float
    conflict: float


class Calibration(BaseModel, frozen=True):
    reader: str
    """The answer extractor that it was fitted with."""
    needs: Capabilities = EVERYTHING
    """What its evidence takes of a generator. The check gathers no other evidence."""
    stops_early: bool = False
    """Whether memory is asked no more once its first answer confirms the context."""
    heads: dict[HeadName, Linear]
    private: Probe
    """On the extractor's encoding of the question."""
    gates: dict[str, Probe] = {}
    """On the states that Grft's gate reads; none without Grft weights."""
    curve: list[Thresholds] = Field(default=[], repr=False)
    """By rising rate."""

    def gate_logits(self, draft: Draft | None) -> dict[str, float]:
        """With no states to read, each gate is undecided."""
        if draft is None or draft.states is None:
            return dict.fromkeys(self.gates, 0.0)
        return {name: gate(draft.states) for name, gate in self.gates.items()}

    def thresholds(self, rate: float) -> Thresholds:
        """Those of the highest rate that is not above this one, or else the lowest."""
        return next((own for own in reversed(self.curve) if own.rate <= rate), self.curve[0])


class General(BaseModel, frozen=True):
    """The calibrations for any model that has none of its own."""

    recipe: dict[str, Any]
    calibrations: list[Calibration]
    """The richest first. The last needs nothing but text."""

    def best_for(self, capabilities: Capabilities) -> Calibration:
        return next(own for own in self.calibrations if capabilities.cover(own.needs))


@cache
def general() -> General:
    return General.model_validate_json(GENERAL_FILE.read_bytes())
