"""A hook that keeps a layer's output and changes nothing."""

import torch
from torch import Tensor


class Tap:
    def __init__(self) -> None:
        self._pieces: dict[int, Tensor] = {}  # by position, since a failed step is run again

    def __call__(self, hidden: Tensor, start: int) -> Tensor:
        self._pieces[start] = hidden.to("cpu", copy=True)
        return hidden

    def states(self) -> Tensor:  # (time, width)
        return torch.cat(list(self._pieces.values()))
