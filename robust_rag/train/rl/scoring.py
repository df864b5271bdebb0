"""Log-probabilities of replies, with gradients.

A prompt is read once, with all of its replies as branches. Layers that do not train have read it
already, for the sampling, and run on the replies alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from robust_rag.engine.cache import KVCache
from robust_rag.engine.network import Network, Segment
from robust_rag.engine.tap import Tap
from robust_rag.train.rl.credit import Lesson
from robust_rag.train.rl.rollouts import Reply

_TOKENS_PER_PASS = 384  # bounds the activations that wait for a backward pass


def passes(lessons: Sequence[Lesson]) -> Iterator[list[Lesson]]:
    batch: list[Lesson] = []
    room = _TOKENS_PER_PASS
    for lesson in lessons:
        tokens = len(_segment(lesson).tokens)
        if batch and tokens > room:
            yield batch
            batch, room = [], _TOKENS_PER_PASS
        batch.append(lesson)
        room -= tokens
    if batch:
        yield batch


class Scored:
    """The lessons of one pass, ready to be scored after each update."""

    def __init__(self, lessons: Sequence[Lesson], sampler: Network, frozen_layers: int) -> None:
        self.lessons, self._frozen = lessons, frozen_layers
        self.terms = [term for lesson in lessons for term in lesson.terms]
        self._segments = [_segment(lesson) for lesson in lessons]
        if frozen_layers:
            self._segments = list(self._above_frozen(sampler))
        self.rows = list(self._rows())
        """For each token of each term, the row of `distributions` that predicts it."""
        self.old: Tensor | None = None
        """Their log-probabilities at the step's first update."""

    def distributions(
        self, network: Network, temperature: float, *, untuned: bool = False
    ) -> Tensor:
        """Log-probabilities of the shape (rows, vocabulary). Tokens can share a row."""
        segments = [replace(segment, cache=KVCache(untuned=untuned)) for segment in self._segments]
        logits = network(segments, range(self._frozen, network.depth))
        return (logits / temperature).log_softmax(1)

    def of_tokens(self, distributions: Tensor) -> Tensor:
        """The log-probability of each token of each term, end to end."""
        return distributions[self.rows, [token for term in self.terms for token in term.reply]]

    def _rows(self) -> Iterator[int]:
        first = 0  # the row that follows the prompt
        for lesson, segment in zip(self.lessons, self._segments, strict=True):
            ends = accumulate(segment.branches, initial=first + 1)
            starts: dict[Reply, int] = dict(zip(lesson.replies, ends, strict=False))
            for term in lesson.terms:
                yield first
                yield from range(starts[term.reply], starts[term.reply] + len(term.reply) - 1)
            first += segment.logits

    @torch.no_grad()
    def _above_frozen(self, sampler: Network) -> Iterator[Segment]:
        last, taps = self._frozen - 1, [Tap() for _ in self.lessons]
        replies = []
        for lesson, segment, tap in zip(self.lessons, self._segments, taps, strict=True):
            cache, length = lesson.prompt.cache, len(lesson.prompt.tokens) - 1
            assert cache
            rest = segment.tokens[length:]  # never empty, as it has the prompt's last token
            replies.append(Segment(rest, cache.fork(length), 0, {last: tap}, segment.branches))
        sampler(replies, range(self._frozen))
        for lesson, segment, tap in zip(self.lessons, self._segments, taps, strict=True):
            assert lesson.prompt.states is not None
            states = torch.cat([lesson.prompt.states[:-1], tap.states()])
            yield replace(segment, hooks={last: partial(_instead, states)})


def _instead(states: Tensor, hidden: Tensor, start: int) -> Tensor:
    return states.to(hidden)


def _segment(lesson: Lesson) -> Segment:
    """A reply's last token is only predicted, and never read."""
    branches = [reply[:-1] for reply in lesson.replies]
    tokens = [*lesson.prompt.tokens, *(token for branch in branches for token in branch)]
    sizes = [len(branch) for branch in branches]
    return Segment(tokens, KVCache(), logits=1 + sum(sizes), branches=sizes)
