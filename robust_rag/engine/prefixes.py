"""Prefix caching: a prefix seen twice in one scope, such as a system turn, keeps its KV cache."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from robust_rag.engine.cache import KVCache, shared_length

_BYTES = 256e6
_PREFIXES = 16
_PROMPTS = 64  # a start is kept once it comes a second time within so many prompts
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
    """Used by the loop's thread alone. A start that no two prompts share takes no memory.

    Scopes share the room, and nothing else. A prompt with no scope is never kept.
    """

    def __init__(self, bytes_per_token: int) -> None:
        self._room = int(_BYTES / bytes_per_token)
        self._kept: list[tuple[str, Prefix]] = []  # with their scopes, the last used last
        self._prompts: deque[tuple[str, list[int]]] = deque(maxlen=_PROMPTS)

    def longest(
        self, scope: str | None, prompt: Sequence[int], *, with_states: bool = False
    ) -> Prefix | None:
        """Short of the prompt's last token."""
        in_scope = [prefix for owner, prefix in self._kept if owner == scope]
        usable = [p for p in in_scope if p.states is not None or not with_states]
        found = max(usable, key=lambda prefix: prefix.cache.shared_with(prompt), default=None)
        if found is None or (length := found.cache.shared_with(prompt[:-1])) < _WORTH:
            return None
        self._kept.sort(key=lambda kept: kept[1] is found)
        return found.cut(length)

    def offer(self, scope: str | None, prompt: list[int], read: Prefix) -> None:
        """`read` begins with the prompt."""
        if scope is None:
            return
        shared = [shared_length(prompt, seen) for owner, seen in self._prompts if owner == scope]
        length = min(max(shared, default=0), self._room)
        self._prompts.append((scope, prompt))
        have = self.longest(scope, prompt, with_states=read.states is not None)
        if length < (len(have.cache) if have else 0) + _WORTH:
            return
        new = read.cut(length)
        # Copied, since a view would keep the whole prompt's memory.
        states = None if new.states is None else new.states.clone()
        self._kept.append((scope, Prefix(new.cache.copy(), states)))
        while len(self._kept) > _PREFIXES or self.tokens > self._room:
            del self._kept[0]

    @property
    def tokens(self) -> int:
        """How many are kept, in all scopes."""
        return sum(len(prefix.cache) for _, prefix in self._kept)
