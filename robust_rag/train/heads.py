"""Logistic heads: fit on standardised features, stored as one linear layer."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits


class Head(nn.Module):
    """P(label) = sigmoid(w . x + c), with a normal prior on each standardised weight.

    It starts at the minimum of its own loss, which is convex.
    """

    def __init__(self, features: Tensor, labels: Tensor, prior_std: Tensor | float) -> None:
        super().__init__()
        self._mean = features.mean(0)
        self._scale = prior_std / features.std(0, correction=0).clamp(min=1e-2)
        self._inputs = (features - self._mean) * self._scale  # (samples, features)
        self._labels = labels.float()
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
        return binary_cross_entropy_with_logits(self(), self._labels) + prior

    @torch.no_grad()
    def fold_into(self, linear: nn.Linear) -> None:
        """Make `linear` give the same logits from raw features."""
        linear.weight[0] = self.weight * self._scale
        linear.bias[0] = self.bias - linear.weight[0] @ self._mean


def threshold(logits: Tensor, share: float, total: int | None = None) -> float:
    """A low cut that at most `share` of `total` (by default, all the logits) lies above."""
    allowed = int(share * (total or len(logits)))
    if allowed >= len(logits):
        return -torch.inf
    return float(logits.sort(descending=True).values[allowed]) + 1e-3
