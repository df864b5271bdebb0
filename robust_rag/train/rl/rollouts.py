"""Sample replies in the decoding loop. Replies that have not yet parted share their steps."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from robust_rag.engine.cache import KVCache
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.network import Hook
from robust_rag.engine.programs import Program
from robust_rag.engine.scan import Scan
from robust_rag.engine.tap import Tap
from robust_rag.errors import DataError

Reply = tuple[int, ...]
"""With its end token, unless it was cut short."""


@dataclass(frozen=True)
class Read:
    """A prompt, with what the layers that do not train made of it."""

    tokens: list[int]
    cache: KVCache | None = None
    states: Tensor | None = None  # (time, width), out of the last of those layers


class Sampler:
    """From the model's own distribution, with none of its publisher's decoding settings."""

    def __init__(
        self,
        model: LanguageModel,
        frozen_layers: int,
        max_tokens: int,
        temperature: float,
        is_settled: Callable[[str], bool] | None = None,
    ) -> None:
        """A reply is cut short once `is_settled` says that no more text can change its reward."""
        self._model, self._frozen = model, frozen_layers
        self._max_tokens, self._temperature = max_tokens, temperature
        self._is_settled = is_settled

    def preamble(self) -> Program[Read]:
        """What the chat template puts before a user's words. Read it again after each update."""
        tokens = self._model.tokenizer.prompt([{"role": "user", "content": ""}], thinking=False)
        scan = self._model.scan(tokens, hooks=self._hooks(tap := Tap()))
        yield [scan]
        return Read(tokens, scan.cache, tap.states() if self._frozen else None)

    def sample(
        self, prompt: list[int], count: int, seed: int, preamble: Read
    ) -> Program[tuple[Read, list[Reply]]]:
        if not count:
            return Read(prompt), []
        model, generator, tap = self._model, torch.Generator().manual_seed(seed), Tap()
        root = model.scan(prompt, after=preamble.cache, hooks=self._hooks(tap))
        shared = len(root.cache)
        yield [root]
        read = Read(prompt)
        if preamble.states is not None:
            states = torch.cat([preamble.states[:shared], tap.states()])
            read = Read(prompt, root.cache.fork(len(prompt)), states)

        replies: list[Reply] = []
        # Each path is a reply so far, how many samples share it, and its scan.
        paths: list[tuple[Reply, int, Scan]] = [((), count, root)]
        while paths:
            longer = []
            for reply, sharing, scan in paths:
                going_on = []
                for token, times in self._draw(scan.logits, sharing, generator):
                    grown = (*reply, token)
                    if self._has_ended(grown):
                        replies += [grown] * times
                    else:
                        going_on.append((grown, times))
                for grown, times in going_on[1:]:
                    longer.append((grown, times, model.scan([*prompt, *grown], after=scan.cache)))
                for grown, times in going_on[:1]:  # one goes on in place, with no copy of the cache
                    scan.append(grown[-1])
                    longer.append((grown, times, scan))
            paths = longer
            yield [scan for _, _, scan in paths]
        return read, replies

    def _has_ended(self, reply: Reply) -> bool:
        if reply[-1] in self._model.end_tokens or len(reply) == self._max_tokens:
            return True
        return bool(self._is_settled and self._is_settled(self._model.tokenizer.decode(reply)))

    def _draw(
        self, logits: Tensor, count: int, generator: torch.Generator
    ) -> Sequence[tuple[int, int]]:
        """Tokens, each with how often it came."""
        chances = (logits / self._temperature).softmax(0)
        if not chances.isfinite().all():
            raise DataError("Training diverged. Lower rl.learning_rate, or set dtype to float32.")
        tokens = torch.multinomial(chances, count, replacement=True, generator=generator)
        return sorted(Counter(tokens.tolist()).items())

    def _hooks(self, tap: Tap) -> dict[int, Hook] | None:
        return {self._frozen - 1: tap} if self._frozen else None
