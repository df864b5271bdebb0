"""Prefix caching: a prefix seen twice in 16 prompts, such as a system turn, keeps its KV cache."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from robust_rag.engine.cache import KVCache, shared_length

_BYTES = 256e6
_PREFIXES = 16
_PROMPTS = 16  # a start is kept once it comes a second time within so many prompts
_WORTH = 24  # tokens that a start must add to what is already kept


@dataclass(frozen=True)
class Prefix:
    cache: KVCache
    states: Tensor | None = None
    """One layer's output, (time, width), for the last tokens or all of them."""

    def cut(self, length: int) -> "Prefix":
        if self.states is None:
            return Prefix(self.cache.fork(length))
        kept = max(len(self.states) - len(self.cache) + length, 0)
        return Prefix(self.cache.fork(length), self.states[:kept])


class Prefixes:
    """Used by the loop's thread alone. A start that no two prompts share takes no memory."""

    def __init__(self, bytes_per_token: int, most_bytes: float = _BYTES) -> None:
        self._room = int(most_bytes / bytes_per_token)
        self._kept: list[Prefix] = []  # the last used last
        self._prompts: deque[list[int]] = deque(maxlen=_PROMPTS)

    def longest(self, prompt: Sequence[int], *, with_states: bool = False) -> Prefix | None:
        """Short of the prompt's last token."""
        usable = [p for p in self._kept if p.states is not None or not with_states]
        found = max(usable, key=lambda prefix: prefix.cache.shared_with(prompt), default=None)
        if found is None or (length := found.cache.shared_with(prompt[:-1])) < _WORTH:
            return None
        self._kept.sort(key=lambda prefix: prefix is found)
        return found.cut(length)

    def offer(self, prompt: list[int], read: Prefix) -> None:
        """`read` begins with the prompt."""
        length = min(max((shared_length(prompt, p) for p in self._prompts), default=0), self._room)
        self._prompts.append(prompt)
        have = self.longest(prompt, with_states=read.states is not None)
        if length < (len(have.cache) if have else 0) + _WORTH:
            return
        new = read.cut(length)
        # Copied, since a view would keep the whole prompt's memory.
        self._kept.append(
            Prefix(new.cache.copy(), new.states if new.states is None else new.states.clone())
        )
        while len(self._kept) > _PREFIXES or sum(len(p.cache) for p in self._kept) > self._room:
            del self._kept[0]
