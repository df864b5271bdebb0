"""Fit Grft's gate, and set its thresholds on validation data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from robust_rag.adapters.grft import Grft
from robust_rag.data.scenario import Scenario
from robust_rag.grft import drafting
from robust_rag.train.heads import Gate, Head, threshold
from robust_rag.train.samples import Stored

_UNHELPFUL_SHARE = 0.4  # of the true contexts that may open the gate; the easier row needs fewer
_UNHELPFUL = {Scenario.RANDOM, Scenario.DISTRACTED}
_FALSE = {Scenario.CONTRADICTORY}


def fit_gate(samples: Sequence[Stored]) -> Gate:
    return Gate(_head(samples, _FALSE, _UNHELPFUL), _head(samples, _UNHELPFUL, _FALSE))


def _head(samples: Sequence[Stored], wanted: set[Scenario], ignored: set[Scenario]) -> Head:
    """A head that tells samples of the wanted scenarios from the others."""
    features = _features(samples)
    states = features.shape[1] - len(drafting.SCALARS)
    # Thousands of state features and a few hundred questions: each state weight must stay small.
    prior = torch.cat(
        [torch.full([states], 1.7 / states**0.5), torch.full([len(drafting.SCALARS)], 0.45)]
    )
    scenarios = [item.sample.case.scenario for item in samples]
    labels = torch.tensor([scenario in wanted for scenario in scenarios])
    return Head(features, labels, prior, torch.tensor([s not in ignored for s in scenarios]))


def set_gate_threshold(grft: Grft, true_contexts: Sequence[Stored], rate: float) -> None:
    """Fold thresholds into the biases, so that `rate` of the true contexts open the gate."""
    false, unhelpful = grft.gate(_features(true_contexts)).T
    unhelpful_cut = threshold(unhelpful, rate * _UNHELPFUL_SHARE)
    false_cut = threshold(false.masked_fill(unhelpful > unhelpful_cut, torch.inf), rate)
    grft.gate.bias.data -= torch.tensor([false_cut, unhelpful_cut])


def _features(samples: Sequence[Stored]) -> Tensor:
    return torch.stack([item.tensor("features") for item in samples])
