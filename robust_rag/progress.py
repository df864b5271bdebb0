"""Progress bars for long work, on standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")


def track(
    items: Iterable[T], label: str, total: int, done: int = 0, *, keep: bool = True
) -> Iterator[T]:
    if done < total:
        yield from tqdm(items, label, total, leave=keep, initial=done, mininterval=1.0)
