"""A bounded store of the latest results."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

from robust_rag.journal import digest

T = TypeVar("T")


class Recent(Generic[T]):
    """Values by key. Keys are kept as hashes, so their size does not matter."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._values: OrderedDict[str, T] = OrderedDict()

    def get(self, key: str) -> T | None:
        with self._lock:
            return self._values.get(digest(key))

    def put(self, key: str, value: T) -> None:
        with self._lock:
            self._values[hashed := digest(key)] = value
            self._values.move_to_end(hashed)
            if len(self._values) > self._size:
                self._values.popitem(last=False)
