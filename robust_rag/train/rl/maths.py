"""Advantages, β and the clipped objective. Nothing here runs a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import torch
from torch import Tensor

_EPSILON = 1e-6
LEAST_BETA = 0.01


@dataclass(frozen=True)
class Advantages:
    """Of one question's rollouts, in their order."""

    pk: list[float]
    ck_local: list[float]
    ck_global: list[float]
    rpk: list[float]


def z_scores(rewards: Sequence[float]) -> list[float]:
    """By the sample's standard deviation. Equal rewards give exact zeros."""
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    mean, spread = fmean(rewards), stdev(rewards) + _EPSILON
    return [(reward - mean) / spread for reward in rewards]


def advantages(pk: Sequence[float], ck: Sequence[float]) -> Advantages:
    """From rewards. RPK's are PK's, and it shares a pool with CK, as they share a prompt."""
    pooled = z_scores([*ck, *pk]) if pk else [0.0] * len(ck)
    return Advantages(z_scores(pk), z_scores(ck), pooled[: len(ck)], pooled[len(ck) :])


def adaptive_beta(batch: Sequence[Advantages]) -> float:
    """β = clip((S_ck - S_rpk+) / S_rpk-, 0.01, 1), over the sums of a whole batch.

    S_rpk- keeps its sign. Where it is 0 there is nothing to scale, and β is 1.
    """
    ck = sum(a for group in batch for a in group.ck_global)  # the local ones sum to 0
    above = sum(max(a, 0) for group in batch for a in group.rpk)
    below = sum(min(a, 0) for group in batch for a in group.rpk)
    return min(max((ck - above) / below, LEAST_BETA), 1.0) if below else 1.0


def softened(advantage: float, beta: float) -> float:
    """T(A; β): memory is rewarded in full, and punished only in part."""
    return advantage if advantage > 0 else beta * advantage


def clipped_objective(new: Tensor, old: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """min(r A, clip(r, 1 - ε, 1 + ε) A) for each token, from its log-probabilities."""
    ratio = (new - old).exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def is_clipped(new: Tensor, old: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """The tokens that `clipped_objective` gives no gradient."""
    return ((new - old).exp() - 1) * advantage.sign() > clip


def divergence(tuned: Tensor, untuned: Tensor) -> Tensor:
    """KL(untuned ‖ tuned) for each token, from log-probabilities over the whole vocabulary.

    In this direction it costs most to drop an answer that the untuned model would give.
    """
    return (untuned.exp() * (untuned - tuned)).sum(1)
