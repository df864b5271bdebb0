"""The keys and values of one sequence."""

from collections.abc import Sequence

import torch
from torch import Tensor

_SPARE = 32  # positions allocated ahead, so that decoding seldom copies


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))


class KVCache:
    """What the model has read of one sequence, so that it need not read it again."""

    def __init__(self, *, untuned: bool = False) -> None:
        self.untuned = untuned
        """Whether the model reads this sequence without its LoRA."""
        self.tokens: list[int] = []
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}  # each (1, heads, capacity, width)
        self.expected = 0
        """How many tokens it will soon hold, so that their room is allocated at once."""

    def __len__(self) -> int:
        return len(self.tokens)

    def shared_with(self, tokens: Sequence[int]) -> int:
        """How many leading tokens of `tokens` this cache has read."""
        return shared_length(self.tokens, tokens)

    def fork(self, length: int, *, first_layer: int = 0) -> "KVCache":
        """A cache of the first `length` tokens. It shares memory until it is extended."""
        fork = KVCache(untuned=self.untuned)
        fork.tokens = self.tokens[:length]
        fork.layers = {
            layer: (keys[:, :, :length], values[:, :, :length])
            for layer, (keys, values) in self.layers.items()
            if layer >= first_layer
        }
        return fork

    def hand_over(self, heir: "KVCache") -> None:
        """Become empty. An heir that has read most of this, and nothing else, goes on in this
        memory with no copy, so no other fork may be in use."""
        alike = self.untuned == heir.untuned
        if alike and self.shared_with(heir.tokens) == len(heir) > len(self) / 2:
            heir.layers = self.layers
        self.tokens, self.layers, self.expected = [], {}, 0

    def copy(self) -> "KVCache":
        """With memory of its own, and no more than it needs."""
        copy = self.fork(len(self))
        copy.layers = {at: (k.clone(), v.clone()) for at, (k, v) in copy.layers.items()}
        return copy

    def extend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Append one layer's new keys and values, and return all of that layer's."""
        old_keys, old_values = self.layers.get(layer) or (keys[:, :, :0], values[:, :, :0])
        self.layers[layer] = both = self._append(old_keys, keys), self._append(old_values, values)
        end = len(self) + keys.shape[2]
        return both[0][:, :, :end], both[1][:, :, :end]

    def _append(self, buffer: Tensor, new: Tensor) -> Tensor:
        start, end = len(self), len(self) + new.shape[2]
        if end <= buffer.shape[2]:  # never true of a fresh fork, whose views are full
            buffer[:, :, start:end] = new
            return buffer
        needed = max(self.expected, end)
        ahead = needed - end + max(_SPARE, needed // 8)
        spare = new.new_empty(*new.shape[:2], ahead, new.shape[3])
        return torch.cat([buffer[:, :, :start].to(new.device), new, spare], dim=2)
