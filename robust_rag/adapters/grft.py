"""Grft (Zeng et al.): a gate, and a low-rank edit of one layer's output."""

import torch
from torch import Tensor, nn

from robust_rag.engine.network import Hook


class Grft(nn.Module):
    """h' = h + gate * R^T (W h + b - R h), where R has orthonormal rows.

    A sequence has one gate value, sigmoid(max(G x + c)), where x describes the layer's states as
    the model drafts an answer. G has a row for contradictory context and one for unhelpful
    context. At inference the gate is rounded to 0 or 1.
    """

    def __init__(self, width: int, rank: int, context_features: int) -> None:
        super().__init__()
        self.basis = nn.Linear(width, rank, bias=False)  # R: (r, d)
        self.target = nn.Linear(width, rank)  # W, b
        self.gate = nn.Linear(context_features, 2)  # G, c

    def forward(self, h: Tensor) -> Tensor:  # (time, d) in and out
        state = h.float()
        basis, weight, bias = (
            t.to(h.device) for t in (self.basis.weight, self.target.weight, self.target.bias)
        )
        return (state + (state @ (weight - basis).T + bias) @ basis).to(h.dtype)

    def gate_logit(self, x: Tensor) -> Tensor:  # (..., features) to (...)
        return self.gate(x).amax(-1)

    def hook(self, first_position: int) -> Hook:
        """Edits a sequence from `first_position` on, with the gate open."""

        def edit(h: Tensor, start: int) -> Tensor:
            kept = max(first_position - start, 0)
            return torch.cat([h[:kept], self(h[kept:])])

        return edit
