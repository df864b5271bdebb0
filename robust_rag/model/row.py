"""One sequence in the decoding loop, with everything that is particular to it."""

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from robust_rag.answer import FinishReason
from robust_rag.errors import ModelError
from robust_rag.model.cache import KVCache
from robust_rag.model.network import Hook, Segment
from robust_rag.model.stops import StopFilter
from robust_rag.model.tokens import Detokenizer


class Row:
    """A prompt and its growing reply. With `max_tokens=0` the prompt is only read.

    Make one with `LanguageModel.row`.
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
        detokenizer: Detokenizer,
        on_text: Callable[[str], None] | None,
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
        self._detokenizer = detokenizer
        self._on_text = on_text

    def next_segment(self, limit: int) -> Segment:
        """The last token chosen, or up to `limit` more tokens of the prompt."""
        start = len(self.cache)
        tokens = self.reply[-1:] or self.prompt[start : start + limit]
        chooses = self._max_tokens > 0 and start + len(tokens) >= len(self.prompt)
        return Segment(tokens, self.cache, int(chooses), self._hooks)

    def advance(self, logits: Tensor) -> None:
        """Take the logits, (0 or 1, vocabulary), that the last segment asked for."""
        if not len(logits):
            if len(self.cache) == len(self.prompt):
                self.finish_reason = "length"
            return
        if not (normaliser := logits[0].logsumexp(0)).isfinite():
            raise ModelError("The model's logits are not finite; try dtype='float32'.")
        token = self._choose(logits)
        self.reply.append(token)
        self.logprobs.append(float(logits[0, token] - normaliser))
        ended = token in self._end_tokens
        last = ended or len(self.reply) == self._max_tokens
        piece = self._stops.feed(
            self._detokenizer.add([] if ended else [token], last=last), last=last
        )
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
