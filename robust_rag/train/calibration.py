"""Fit Grft's gate, and set its thresholds on validation data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from robust_rag.adapters.grft import Grft
from robust_rag.adapters.store import GateInputs
from robust_rag.data.scenario import Scenario
from robust_rag.train.heads import STATES_PRIOR, Gate, Head, threshold
from robust_rag.train.samples import Stored

_UNHELPFUL_SHARE = 0.4  # of the true contexts that may open the gate; the easier row needs fewer
_SCALAR_PRIOR = 0.45
_UNHELPFUL = {Scenario.RANDOM, Scenario.DISTRACTED}
_FALSE = {Scenario.CONTRADICTORY}


def fit_gate(features: Tensor, samples: Sequence[Stored], inputs: GateInputs) -> Gate:
    scalars = len(inputs.scalar_features)
    states = features.shape[1] - scalars
    # Thousands of state features and a few hundred questions: each state weight must stay small.
    state_prior = torch.full([states], STATES_PRIOR) / states**0.5
    prior = torch.cat([state_prior, torch.full([scalars], _SCALAR_PRIOR)])
    scenarios = [item.sample.case.scenario for item in samples]

    def head(wanted: set[Scenario], ignored: set[Scenario]) -> Head:
        """It tells samples of the wanted scenarios from the others."""
        labels = torch.tensor([scenario in wanted for scenario in scenarios])
        return Head(features, labels, prior, torch.tensor([s not in ignored for s in scenarios]))

    return Gate(head(_FALSE, _UNHELPFUL), head(_UNHELPFUL, _FALSE))


def set_gate_threshold(grft: Grft, true_contexts: Tensor, rate: float) -> None:
    """Fold thresholds into the biases, so that `rate` of the true contexts open the gate."""
    false, unhelpful = grft.gate(true_contexts).T
    unhelpful_cut = threshold(unhelpful, rate * _UNHELPFUL_SHARE)
    false_cut = threshold(false.masked_fill(unhelpful > unhelpful_cut, torch.inf), rate)
    grft.gate.bias.data -= torch.tensor([false_cut, unhelpful_cut])
