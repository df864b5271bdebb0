"""LoReFT (Wu et al.): low-rank edits of a prompt's first and last tokens, with no gate."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn import functional

from robust_rag.engine.network import Hook

Activation = Literal["linear", "relu", "gelu", "silu", "tanh", "sigmoid"]

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


class Site(BaseModel, frozen=True):
    """Where one edit applies, and its form."""

    layer: int = Field(ge=0)
    rank: int = Field(ge=1)
    first: int = Field(ge=0)
    """How many of the prompt's first tokens are edited."""
    last: int = Field(ge=0)
    """How many of its last."""
    activation: Activation = "linear"

    def __str__(self) -> str:
        counts = {"first": self.first, "last": self.last}
        ends = " and ".join(f"{end} {count}" for end, count in counts.items() if count)
        return f"Layer {self.layer}, rank {self.rank}, {self.activation}: the prompt's {ends}"

    def positions(self, prompt_length: int) -> list[int]:
        """As in pyreft, neither end reaches past the middle of a short prompt."""
        first, last = (min(count, prompt_length // 2) for count in (self.first, self.last))
        return [*range(first), *range(prompt_length - last, prompt_length)]


class Edit(nn.Module):
    """h' = h + R^T (f(W h + b) - R h), where f is the site's activation."""

    def __init__(self, width: int, site: Site) -> None:
        super().__init__()
        self.activation = _ACTIVATIONS[site.activation]
        self.basis = nn.Linear(width, site.rank, bias=False)  # R: (r, d)
        self.target = nn.Linear(width, site.rank)  # W, b

    def forward(self, h: Tensor) -> Tensor:  # (time, d) in and out
        state = h.float()
        basis, weight, bias = (
            t.to(h.device) for t in (self.basis.weight, self.target.weight, self.target.bias)
        )
        target = self.activation(state @ weight.T + bias)  # (time, r)
        return (state + (target - state @ basis.T) @ basis).to(h.dtype)


class Loreft(nn.ModuleList):
    """One `Edit` a site. Those of one layer apply in order."""

    def __init__(self, width: int, sites: Sequence[Site]) -> None:
        super().__init__(Edit(width, site) for site in sites)
        self.width = width
        self.sites = list(sites)

    def hooks(self, prompt_length: int) -> dict[int, Hook]:
        """Edits a prompt of this length, and leaves its reply alone."""
        layers: dict[int, list[tuple[nn.Module, list[int]]]] = defaultdict(list)
        for edit, site in zip(self, self.sites, strict=True):
            layers[site.layer].append((edit, site.positions(prompt_length)))
        return {layer: partial(_apply, edits) for layer, edits in layers.items()}


def _apply(edits: Sequence[tuple[nn.Module, list[int]]], h: Tensor, start: int) -> Tensor:
    for edit, positions in edits:
        if here := [p - start for p in positions if 0 <= p - start < len(h)]:
            h = h.index_copy(0, torch.tensor(here, device=h.device), edit(h[here]))
    return h
