"""What calibration gives the judge: small linear heads, and thresholds by rate of false alarms."""

from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import BaseModel, Field, FiniteFloat
from torch import Tensor

from robust_rag.errors import AdapterError

HeadName = Literal["answers", "silent", "recalled", "conflict", "right", "right_alone"]


class Linear(BaseModel, frozen=True):
    """A logit from named signs."""

    bias: FiniteFloat
    weights: dict[str, FiniteFloat]

    def __call__(self, signs: Mapping[str, float]) -> float:
        if unknown := self.weights.keys() - signs.keys():
            raise AdapterError(
                f"The judge weighs {min(unknown)!r}, which this robust-rag does not compute."
            )
        return self.bias + sum(weight * signs[name] for name, weight in self.weights.items())


class Probe(BaseModel, frozen=True):
    """A logit from a vector of states."""

    bias: FiniteFloat
    weights: list[FiniteFloat]

    def __call__(self, states: Tensor) -> float:
        return self.bias + float(torch.tensor(self.weights) @ states[: len(self.weights)])


class Cuts(BaseModel, frozen=True):
    """Logits above which each alarm is raised. Together they flagged `rate` of true contexts."""

    rate: float
    silent: float
    dispute: float
    conflict: float


class Calibration(BaseModel, frozen=True):
    reader: str
    heads: dict[HeadName, Linear]
    local: Probe
    """On the reader's encoding of the question."""
    gates: dict[str, Probe] = {}
    """On the states that Grft's gate reads; none in a calibration for any model."""
    curve: list[Cuts] = Field(default=[], repr=False)
    """By rising rate."""

    def cuts(self, rate: float) -> Cuts:
        """Those of the highest rate that is not above this one, or else the lowest."""
        return next((cuts for cuts in reversed(self.curve) if cuts.rate <= rate), self.curve[0])
