"""The order of samples and the learning rate, alike in every trainer."""

import math
import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def batches(
    items: Sequence[T], *, size: int, epochs: int, max_steps: int | None, seed: int
) -> list[list[T]]:
    rng = random.Random(seed)
    orders = [rng.sample(items, len(items)) for _ in range(epochs)]
    return [order[i : i + size] for order in orders for i in range(0, len(order), size)][:max_steps]


def rate_share(step: int, steps: int) -> float:
    """A linear warm-up over the first twentieth, then half a cosine."""
    return min(1.0, (step + 1) / (steps / 20)) * (1 + math.cos(math.pi * step / steps)) / 2
