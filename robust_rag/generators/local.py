"""The generator for a Hugging Face model in this process. It hides the engine's KV caches."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from typing import Any, TypeVar

from cachetools import LRUCache

from robust_rag import background
from robust_rag.adapters.loreft import Loreft
from robust_rag.answer import Message
from robust_rag.engine.cache import KVCache
from robust_rag.engine.fingerprint import Fingerprint
from robust_rag.engine.grammar import Guide
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.load import load_model
from robust_rag.engine.network import Segment
from robust_rag.engine.open_job import OpenJob
from robust_rag.engine.prefixes import Prefix, Prefixes
from robust_rag.engine.programs import Program
from robust_rag.engine.sequence import TokenSequence
from robust_rag.errors import ModelError
from robust_rag.generators.base import Capabilities, Completion, Generator, Prompt, Purpose, Session
from robust_rag.prompts import schemas
from robust_rag.runtime.linux import dismiss_workers
from robust_rag.settings import Settings

T = TypeVar("T")

_PREAMBLE = Prompt([Message(role="user", content="")], Purpose.DRAFT)
"""What the chat template puts before a user's words, such as a default system turn."""
_SHARED_STARTS = 16
_OVER_CONTEXT = (Purpose.DRAFT, Purpose.REPLY, Purpose.SHORT_ANSWER)


class LocalGenerator(Generator):
    capabilities = Capabilities(prefill=True, logprobs=True, sampling=True, scoring=True)
    batch_size = 64
    window: int

    def __init__(self, model: LanguageModel, loreft: Loreft | None = None) -> None:
        self.model = model
        self.loreft = loreft
        self.name = model.name
        self.window = model.window
        self.prefixes = Prefixes(model.network.bytes_per_token)
        self._starts: LRUCache[object, KVCache] = LRUCache(_SHARED_STARTS)

    async def stream(self, prompt: Prompt) -> AsyncGenerator[str | Completion, None]:
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        with closing(self.session()) as session:
            writing = session.spawn(session.complete(prompt, pieces.put_nowait))
            writing.add_done_callback(lambda _: pieces.put_nowait(None))
            while (piece := await pieces.get()) is not None:
                yield piece
            yield await writing

    def identity(self) -> dict[str, Any]:
        return self._identity

    def validate(self, prompt: Prompt) -> int:
        dismiss_workers()  # this alone runs on the caller's thread, which may have embedded a query
        self.guide(prompt)
        tokens = self.tokens(prompt)
        self.model.require_room(tokens)
        return len(tokens)

    def require_room_for(self, text: str) -> None:
        self.model.require_room_for(text)

    def count_tokens(self, messages: Sequence[Message]) -> int:
        return len(self.model.tokenizer.prompt(messages))

    def count_text(self, text: str) -> int:
        return len(self.token_ids(text))

    def token_ids(self, text: str) -> list[int]:
        return self.model.tokenizer.encode(text)

    def session(self, scope: str | None = None) -> "LocalSession":
        return LocalSession(self, scope)

    def tokens(self, prompt: Prompt) -> list[int]:
        thinking = prompt.purpose is Purpose.REPLY and prompt.schema is None and not prompt.prefill
        tokens = self.model.tokenizer.prompt(prompt.messages, thinking=thinking)
        return tokens + self.token_ids(prompt.prefill)

    def guide(self, prompt: Prompt) -> Guide | None:
        if prompt.schema is None:
            return None
        return self.model.grammars.guide(schemas.closed(prompt.schema))

    def shared_start(self, prompt: Prompt | None = None, *, untuned: bool = False) -> KVCache:
        """The KV cache of a start that many prompts share. Call it on the decoding thread."""
        tokens = self.tokens(prompt or _PREAMBLE)[: self.window - 1]
        key = (tuple(tokens), untuned)
        if key not in self._starts:
            cache = KVCache(untuned=untuned)
            self.model.network([Segment(tokens, cache)])
            self._starts[key] = cache
        return self._starts[key]

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """The fingerprint needs the plain weights, which `LanguageModel.shrink` frees."""
        return {"weights": asdict(Fingerprint.of(self.model.model)), "dtype": self.model.precision}


class LocalSession(Session):
    """One job in the engine's batch. Each call goes on from what the earlier ones have read."""

    generator: LocalGenerator

    def __init__(self, generator: LocalGenerator, scope: str | None = None) -> None:
        super().__init__(generator, scope)
        self._job = OpenJob(generator.model.loop, background.catch_up, background.batch.get())
        self.context = KVCache()
        """Of the latest call over the context. Once that has ended, the next takes its memory."""
        self._context_is_in_use = False
        self._closed_book: list[KVCache] = []

    async def run(self, program: Program[T]) -> T:
        """Run a program of the engine's, on the decoding thread."""
        return await asyncio.wrap_future(self._job.start(program))

    async def score(self, prompt: Prompt, text: str) -> float:
        generator, tokens = self.generator, self.generator.tokens(prompt)

        def program() -> Program[float]:
            scan = generator.model.scan(tokens, after=self._longest_cache(prompt, tokens))
            yield [scan]
            return float(scan.logits.log_softmax(0)[generator.token_ids(text)[0]])

        return await self.run(program())

    async def compute(self, work: Callable[[], T]) -> T:
        """On a CPU the encoder takes turns with the model, since both would use every core."""
        if self.generator.model.network.device.type != "cpu":
            return await super().compute(work)

        def program() -> Program[T]:
            yield from ()
            return work()

        return await self.run(program())

    def close(self) -> None:
        super().close()
        self._job.cancel()
        # An error that the caller keeps would keep this session, and with it the caches.
        self.context, self._closed_book = KVCache(), []

    async def _generate(self, prompt: Prompt, on_text: Callable[[str], None] | None) -> Completion:
        tokens, guide = self.generator.tokens(prompt), self.generator.guide(prompt)
        loop = asyncio.get_running_loop()

        def pass_on(piece: str) -> None:  # from the decoding thread
            if prompt.purpose is Purpose.DRAFT:
                loop.call_soon_threadsafe(self.context_is_read.set)
            if on_text:
                loop.call_soon_threadsafe(on_text, piece)

        completion = await self.run(self._write(prompt, tokens, guide, pass_on))
        if guide and not guide.whole:  # the frameworks' parsers would close it and say nothing
            raise ModelError(schemas.cut_short(completion.output_tokens))
        return completion

    def _write(
        self,
        prompt: Prompt,
        tokens: list[int],
        guide: Guide | None,
        on_text: Callable[[str], None],
    ) -> Program[Completion]:
        generator, loreft = self.generator, self.generator.loreft
        # LoReFT edits a prompt by its length, so nothing that was read before can be used.
        start = None if loreft else self._longest_cache(prompt, tokens)
        sequence = generator.model.sequence(
            tokens,
            generator.window if prompt.max_tokens is None else prompt.max_tokens,
            after=start,
            hooks=loreft.hooks(len(tokens)) if loreft else None,
            temperature=prompt.temperature or 0.0,
            seed=prompt.seed,
            stop=prompt.stop,
            guide=guide,
            on_text=on_text,
            hint=prompt.hint,
            least_logprob=prompt.least_logprob,
        )
        if loreft:
            yield [sequence]
        elif prompt.purpose in _OVER_CONTEXT:
            yield from self._write_over_context(sequence, seen_before=start is self.context)
        else:
            yield [sequence]
            self._closed_book.append(sequence.cache)
        return completion_of(sequence)

    def _write_over_context(self, sequence: TokenSequence, *, seen_before: bool) -> Program[None]:
        """Another call may go on from its KV cache while it is still writing."""
        if not self._context_is_in_use:
            self.context.hand_over(sequence.cache)
        self.context, self._context_is_in_use = sequence.cache, True
        yield [sequence]
        if self.context is sequence.cache:
            self._context_is_in_use = False
        if not seen_before:
            self.generator.prefixes.offer(self.scope, sequence.prompt, Prefix(sequence.cache))

    def _longest_cache(self, prompt: Prompt, tokens: list[int]) -> KVCache:
        """The KV cache that has read the most of the tokens."""
        generator = self.generator
        untuned = generator.model.recalls_untuned and prompt.purpose.is_from_memory
        caches = [generator.shared_start(prompt.shared_start, untuned=untuned)]
        if prompt.purpose in _OVER_CONTEXT:
            prefix = generator.prefixes.longest(self.scope, tokens)
            caches += [prefix.cache, self.context] if prefix else [self.context]
        else:
            caches += [cache for cache in self._closed_book if cache.untuned == untuned]
        return max(caches, key=lambda cache: cache.shared_with(tokens))


def load_model_for(settings: Settings) -> LanguageModel:
    template_options = dict(settings.chat_template_kwargs or {})
    if settings.thinking:
        template_options["enable_thinking"] = True
    return load_model(
        settings.model,
        tokenizer=settings.tokenizer,
        device=settings.device,
        dtype=settings.dtype,
        revision=settings.revision,
        model_kwargs=settings.model_kwargs,
        chat_template_kwargs=template_options,
        frozen=False,
        for_inference=True,
    )


def completion_of(sequence: TokenSequence) -> Completion:
    return Completion(
        sequence.text,
        sequence.finish_reason or "stop",
        sequence.logprobs,
        sequence.thinking,
        input_tokens=len(sequence.prompt),
        output_tokens=len(sequence.reply),
    )
