"""A hook that keeps a layer's output and changes nothing."""

import torch
from torch import Tensor


class Tap:
    def __init__(self) -> None:
        self._pieces: dict[int, Tensor] = {}  # by position, since a failed step is run again

    def __call__(self, hidden: Tensor, start: int) -> Tensor:
        self._pieces[start] = hidden.to("cpu", copy=True)
        return hidden

    def states(self, end: int | None = None) -> Tensor:  # (time, width)
        """Up to the position `end`. Speculated tokens that proved wrong are left out."""
        starts = list(self._pieces)
        ends = [*starts[1:], end]
        cut = zip(self._pieces.values(), starts, ends, strict=True)
        return torch.cat([piece[: stop and stop - start] for piece, start, stop in cut])
