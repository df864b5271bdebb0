"""Logistic heads: fit on standardised features, stored as one linear layer."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

STATES_PRIOR = 1.7
"""The spread of the logit that all of a gate's hidden states give together."""


class Head(nn.Module):
    """P(label) = sigmoid(w . x + c), with a normal prior on each standardised weight.

    It starts at the minimum of its own loss, which is convex. Samples outside `among` teach
    it nothing, and the others count by `shares`, if given.
    """

    def __init__(
        self,
        features: Tensor,
        labels: Tensor,
        prior_std: Tensor | float,
        among: Tensor | slice = slice(None),
        shares: Tensor | None = None,
    ) -> None:
        super().__init__()
        self._among = among
        self._shares = None if shares is None else shares[among]
        self._mean = features[among].mean(0)
        self._scale = prior_std / features[among].std(0, correction=0).clamp(min=1e-2)
        self._inputs = (features - self._mean) * self._scale  # (samples, features)
        self._labels = labels[among].float()
        self.weight = nn.Parameter(torch.zeros(features.shape[1]))
        self.bias = nn.Parameter(torch.zeros(()))
        solver = torch.optim.LBFGS(self.parameters(), max_iter=300, line_search_fn="strong_wolfe")

        def closure() -> Tensor:
            solver.zero_grad()
            loss = self.loss()
            loss.backward()
            return loss

        solver.step(closure)

    def forward(self) -> Tensor:
        """The logits of the training samples."""
        return self._inputs @ self.weight + self.bias

    def loss(self) -> Tensor:
        """Binary cross-entropy, plus the prior's share."""
        prior = self.weight.square().sum() / (2 * len(self._labels))
        logits = self()[self._among]
        return binary_cross_entropy_with_logits(logits, self._labels, self._shares) + prior

    @torch.no_grad()
    def fold_into(self, linear: nn.Linear, row: int = 0) -> None:
        """Make a row of `linear` give the same logits from raw features."""
        linear.weight[row] = self.weight * self._scale
        linear.bias[row] = self.bias - linear.weight[row] @ self._mean


class Gate(nn.Module):
    """Open when either head is. False and unhelpful context differ from true context in opposite
    ways (the draft stands in the one and not in the other), so one head serves both badly."""

    def __init__(self, contradictory: Head, unhelpful: Head) -> None:
        super().__init__()
        self.contradictory = contradictory
        self.unhelpful = unhelpful

    def forward(self) -> Tensor:
        return torch.maximum(self.contradictory(), self.unhelpful())

    def loss(self) -> Tensor:
        return self.contradictory.loss() + self.unhelpful.loss()

    @torch.no_grad()
    def reset(self, logit: float) -> None:
        """Forget the labels: give this logit for every input."""
        for head in (self.contradictory, self.unhelpful):
            head.weight.zero_()
            head.bias.fill_(logit)

    def fold_into(self, linear: nn.Linear) -> None:
        self.contradictory.fold_into(linear, 0)
        self.unhelpful.fold_into(linear, 1)


def threshold(logits: Tensor, share: float) -> float:
    """A low cut that at most `share` of the logits lies above."""
    allowed = int(share * len(logits))
    if allowed >= len(logits):
        return -torch.inf
    return float(logits.sort(descending=True).values[allowed]) + 1e-3
