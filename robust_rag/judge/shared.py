"""Work on one prompt that several methods and adapters can share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from robust_rag.answer import FinishReason
from robust_rag.engine.cache import KVCache
from robust_rag.engine.prefixes import Prefixes
from robust_rag.engine.sequence import TokenSequence
from robust_rag.judge.draft import Draft
from robust_rag.judge.protocol import Claim


@dataclass(frozen=True)
class Reply:
    text: str
    finish_reason: FinishReason = "stop"
    tokens: int = 0
    row: TokenSequence | None = None


@dataclass
class Shared:
    """What one unedited model has read and written, under one set of decoding settings."""

    drafts: dict[int | None, Draft] = field(default_factory=dict)
    """By the layer whose states were kept."""
    claims: dict[int, Claim] = field(default_factory=dict)
    """By the identity of the adapter that edited the model."""
    replies: dict[tuple[int, ...], Reply] = field(default_factory=dict)
    """By prompt."""
    caches: list[KVCache] = field(default_factory=list)
    prefixes: Prefixes | None = None
    """Kept from one prompt to the next."""
    alone: bool = False
    """Whether one method alone is put to the prompt, and nothing is kept for another."""

    def longest(self, prompt: Sequence[int]) -> KVCache | None:
        """The cache that has read the most of the prompt."""
        kept = self.prefixes and self.prefixes.longest(prompt)
        caches = [*self.caches, *([kept.cache] if kept else [])]
        return max(caches, key=lambda cache: cache.shared_with(prompt), default=None)

    def pass_to(self, row: TokenSequence) -> None:
        """If the method is alone, nothing but this new row will need what has been read."""
        for cache in self.caches if self.alone else ():
            cache.hand_over(row.cache)
