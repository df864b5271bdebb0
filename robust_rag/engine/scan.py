"""A sequence in the decoding loop whose next token the caller chooses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from robust_rag.answer import FinishReason
from robust_rag.engine.cache import KVCache
from robust_rag.engine.network import Hook, Segment


class Scan:
    """Reads its prompt, and keeps the logits that follow. Yield it again after `append`.

    Make one with `LanguageModel.scan`.
    """

    def __init__(
        self, prompt: Sequence[int], cache: KVCache, hooks: dict[int, Hook] | None
    ) -> None:
        self.prompt = list(prompt)
        self.reply: list[int] = []
        self.cache, self._hooks = cache, hooks
        self.logits = torch.empty(0)  # (vocabulary)
        self.finish_reason: FinishReason | None = None

    def append(self, token: int) -> None:
        self.reply.append(token)
        self.finish_reason = None

    def next_segment(self, limit: int) -> Segment:
        start = len(self.cache)
        tokens = self.reply[-1:] or self.prompt[start : start + limit]
        chooses = start + len(tokens) >= len(self.prompt)
        return Segment(tokens, self.cache, int(chooses), self._hooks)

    def advance(self, logits: Tensor) -> None:
        if len(logits):
            self.logits, self.finish_reason = logits[0], "length"
