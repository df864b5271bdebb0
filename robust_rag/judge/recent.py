"""A bounded store of the latest results."""

from collections import OrderedDict
from typing import Generic, TypeVar

from robust_rag.journal import digest

T = TypeVar("T")
_KEPT = 4096


class Recent(Generic[T]):
    """Values by key. Keys are kept as hashes, so their size does not matter."""

    def __init__(self) -> None:
        self._values: OrderedDict[str, T] = OrderedDict()

    def get(self, key: object) -> T | None:
        return self._values.get(digest(key))

    def put(self, key: object, value: T) -> None:
        self._values[hashed := digest(key)] = value
        self._values.move_to_end(hashed)
        if len(self._values) > _KEPT:
            self._values.popitem(last=False)
