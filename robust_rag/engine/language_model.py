"""A loaded model with its tokenizer and its decoding loop."""

import copy
import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from transformers import (
    LogitsProcessorList,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from robust_rag.engine.cache import KVCache
from robust_rag.engine.grammar import Grammars, Guide
from robust_rag.engine.job import Job
from robust_rag.engine.loop import Loop
from robust_rag.engine.network import Hook, Network
from robust_rag.engine.programs import Program
from robust_rag.engine.scan import Scan
from robust_rag.engine.sequence import TokenSequence
from robust_rag.engine.thinking import ReplyText
from robust_rag.engine.tokens import ChatTokenizer
from robust_rag.errors import PromptTooLongError
from robust_rag.runtime import packed
from robust_rag.runtime.int8 import needs_float32
from robust_rag.stops import StopFilter

T = TypeVar("T")


class LanguageModel:
    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        *,
        frozen: bool = False,
        int8: bool = False,
        fixed_date: bool = False,
        revision: str | None = None,
    ) -> None:
        """With `frozen`, nobody will change the weights, so they may be copied to a faster form.

        With `int8` that form is rounded. If they are not frozen, that waits for `shrink`.
        """
        self.model = model
        self.name: str = model.name_or_path or type(model).__name__
        self.revision = revision
        """Its commit on the Hub. None for a folder, or a model that the caller loaded."""
        self.in_int8 = int8
        self.dtype = torch.float32 if int8 and needs_float32() else model.dtype
        """The dtype of its hidden states, and of the small models that run beside it."""
        self.precision = f"int8 and {self.dtype}" if int8 else str(self.dtype)
        self._packs = packed.pack(model, int8=int8) if frozen else {}
        self.network = Network(model, self._packs, self.dtype)
        self.tokenizer = ChatTokenizer(tokenizer, chat_template_kwargs, fixed_date=fixed_date)
        self.loop = Loop(self.network)
        self.recalls_untuned = False
        """Whether closed-book questions go to the model without its LoRA."""
        self.window = _window(self.network.config)
        ends = model.generation_config.eos_token_id
        ends = [tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        self.end_tokens: list[int] = [token for token in ends if token is not None]
        self.grammars = Grammars(self.tokenizer, self.network.config.vocab_size, self.end_tokens)

    @property
    def quantised(self) -> bool:
        return is_quantised(self.model.config)

    def with_weights(self, model: PreTrainedModel) -> "LanguageModel":
        """Another model that reads and ends its replies as this one does."""
        other = copy.copy(self)
        shared = {weight.data_ptr() for weight in model.parameters()}
        other._packs = {address: p for address, p in self._packs.items() if address in shared}
        if self.in_int8 and self._packs and not other._packs:
            other._packs = packed.pack(model, int8=True)
        other.model = model
        other.network = Network(model, other._packs, other.dtype)
        other.loop = Loop(other.network)
        return other

    def shrink(self) -> None:
        """Keep the weights in their packed form alone, where they have one.

        This one can then only run: nothing can be trained, saved or fingerprinted from it. The
        model that it was made from is destroyed, so that must not be a caller's.
        """
        self.model = self.network.module
        gc.collect()  # a model that was tuned from holds the weights too, and has cycles
        packed.shrink(self.model, int8=self.in_int8)

    def require_room(self, prompt: Sequence[int]) -> None:
        if len(prompt) >= self.window:
            raise PromptTooLongError(
                f"The prompt has {len(prompt)} tokens, and the window of {self.name} holds "
                f"{self.window}, reply included. Pass fewer or shorter passages."
            )

    def require_room_for(self, text: str) -> None:
        """The same before the text is made a prompt, and quick however long it is."""
        if self.tokenizer.exceeds(text, self.window):
            raise PromptTooLongError(
                f"The prompt has more than the {self.window} tokens that the window of {self.name} "
                "holds. Pass fewer or shorter passages."
            )

    def sequence(
        self,
        prompt: Sequence[int],
        max_tokens: int,
        *,
        after: KVCache | None = None,
        hooks: dict[int, Hook] | None = None,
        temperature: float = 0.0,
        seed: int | None = None,
        stop: Sequence[str] = (),
        guide: Guide | None = None,
        on_text: Callable[[str], None] | None = None,
        hint: str = "",
        least_logprob: float | None = None,
    ) -> TokenSequence:
        """A sequence for the loop. What `after` has read of the prompt is not read again.

        `hint` has words that the reply may repeat, and changes only its speed. The reply
        ends at a token that is less likely than `least_logprob`.
        """
        self.require_room(prompt)
        sampler = None
        if temperature > 0:
            sampler = torch.Generator()
            sampler.manual_seed(int(torch.randint(2**62, ())) if seed is None else seed)
        return TokenSequence(
            prompt,
            max_tokens=min(max_tokens, self.window - len(prompt)),
            cache=_resumed(after, prompt),
            hooks=hooks,
            processors=self._processors(temperature),
            sampler=sampler,
            end_tokens=self.end_tokens,
            stops=StopFilter((*stop, *self.tokenizer.turn_ends)),
            words=ReplyText(self.tokenizer, prompt),
            guide=guide,
            on_text=on_text,
            hints=self.tokenizer.encode(hint) if hint else (),
            least_logprob=least_logprob,
        )

    def scan(
        self,
        prompt: Sequence[int],
        *,
        after: KVCache | None = None,
        hooks: dict[int, Hook] | None = None,
    ) -> Scan:
        self.require_room(prompt)
        return Scan(prompt, _resumed(after, prompt), hooks)

    def run(self, programs: Iterable[Program[T]]) -> Iterator[T]:
        """Run programs together, and give their results in order."""
        return self.loop.results([Job(program) for program in programs])

    def _processors(self, temperature: float) -> LogitsProcessorList:
        """The publisher's own decoding settings, which `generate` would apply too."""
        config = self.model.generation_config
        processors = LogitsProcessorList()
        if (config.repetition_penalty or 1.0) != 1.0:
            processors.append(RepetitionPenaltyLogitsProcessor(float(config.repetition_penalty)))
        if temperature > 0:
            processors.append(TemperatureLogitsWarper(float(temperature)))
            if config.top_k:
                processors.append(TopKLogitsWarper(config.top_k))
            if (config.top_p or 1.0) < 1.0:
                processors.append(TopPLogitsWarper(config.top_p))
        return processors


def is_quantised(config: PreTrainedConfig) -> bool:
    """Whether the model was published or loaded with a quantisation of its own."""
    return bool(getattr(config, "quantization_config", None))


def _resumed(cache: KVCache | None, prompt: Sequence[int]) -> KVCache:
    """The last token is always read again, for its logits."""
    resumed = KVCache() if cache is None else cache.fork(cache.shared_with(prompt[:-1]))
    resumed.expected = len(prompt)
    return resumed


def _window(config: Any) -> int:
    rope = getattr(config, "rope_parameters", None) or {}
    # Past its original length, LongRoPE changes every position's encoding, for the whole batch.
    if rope.get("rope_type") == "longrope":
        return rope["original_max_position_embeddings"]
    return getattr(config, "max_position_embeddings", sys.maxsize)
