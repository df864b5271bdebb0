"""One sequence in the decoding loop, with everything that is particular to it."""

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from robust_rag.answer import FinishReason
from robust_rag.engine.cache import KVCache
from robust_rag.engine.grammar import Guide
from robust_rag.engine.lookup import Lookup
from robust_rag.engine.network import Hook, Segment
from robust_rag.engine.thinking import ReplyText
from robust_rag.errors import ModelError
from robust_rag.stops import StopFilter


class TokenSequence:
    """A prompt and its growing reply. With `max_tokens=0` the prompt is only read.

    Make one with `LanguageModel.sequence`.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        *,
        max_tokens: int,
        cache: KVCache,
        hooks: dict[int, Hook] | None,
        processors: LogitsProcessorList,
        sampler: torch.Generator | None,
        end_tokens: Collection[int],
        stops: StopFilter,
        words: ReplyText,
        guide: Guide | None,
        on_text: Callable[[str], None] | None,
        hints: Sequence[int],
        least_logprob: float | None,
    ) -> None:
        self.prompt = list(prompt)
        self.cache = cache
        self.reply: list[int] = []
        self.logprobs: list[float] = []
        self.text = ""
        self.finish_reason: FinishReason | None = None
        self._max_tokens = max_tokens
        self._hooks = hooks
        self._processors = processors
        self._sampler = sampler
        self._end_tokens = end_tokens
        self._stops = stops
        self._words = words
        self._guide = guide
        self._on_text = on_text
        self._hints = hints
        self._least_logprob = least_logprob
        self._lookup: Lookup | None = None
        self._guess: list[int] = []

    @property
    def thinking(self) -> str | None:
        return self._words.thinking

    def next_segment(self, limit: int) -> Segment:
        """Up to `limit` more of the prompt; or the last token chosen, and as many guesses."""
        if self.reply:
            self._guess = self._guessed(min(limit, self._max_tokens - len(self.reply) - 1))
            tokens = [self.reply[-1], *self._guess]
            return Segment(tokens, self.cache, len(tokens), self._hooks)
        start = len(self.cache)
        tokens = self.prompt[start : start + limit]
        chooses = self._max_tokens > 0 and start + len(tokens) == len(self.prompt)
        return Segment(tokens, self.cache, int(chooses), self._hooks)

    def advance(self, logits: Tensor) -> None:
        """Take the logits, (tokens, vocabulary), that the last segment asked for."""
        if not len(logits):
            if len(self.cache) == len(self.prompt):
                self.finish_reason = "length"
            return
        for own, guessed in zip(logits.split(1), [*self._guess, None], strict=True):
            self._write(own)
            if self.finish_reason or self.reply[-1] != guessed:
                break
        del self.cache.tokens[len(self.prompt) + len(self.reply) - 1 :]

    def _guessed(self, limit: int) -> list[int]:
        if self._guide and (forced := self._guide.forced()):
            return forced[:limit]
        if not limit:
            return []
        self._lookup = self._lookup or Lookup([*self._hints, *self.prompt, *self.reply])
        return self._lookup.guess(limit)

    def _write(self, logits: Tensor) -> None:  # (1, vocabulary)
        if not (normaliser := logits[0].logsumexp(0)).isfinite():
            raise ModelError("The model's logits are not finite; try dtype='float32'.")
        token = self._choose(self._guide.allowed(logits) if self._guide else logits)
        self.reply.append(token)
        self.logprobs.append(float(logits[0, token] - normaliser))
        if self._guide:
            self._guide.take(token)
        if self._lookup:
            self._lookup.add(token)
        ended = token in self._end_tokens
        is_unlikely = self._least_logprob is not None and self.logprobs[-1] < self._least_logprob
        last = ended or is_unlikely or len(self.reply) == self._max_tokens
        piece = self._stops.feed(self._words.add([] if ended else [token], last=last), last=last)
        self.text += piece
        if piece and self._on_text:
            self._on_text(piece)
        if ended or self._stops.stopped:
            self.finish_reason = "stop"
        elif last:
            self.finish_reason = "length"

    def _choose(self, logits: Tensor) -> int:
        if self._processors:
            logits = self._processors(torch.tensor([self.prompt + self.reply]), logits.clone())  # type: ignore[arg-type]
        if self._sampler is None:
            return int(logits.argmax())
        return int(torch.multinomial(logits[0].softmax(0), 1, generator=self._sampler))
