"""What every method is given, and what it gives back."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from cachetools import LRUCache

from robust_rag.adapters.folder import BaseConfig
from robust_rag.answer import Message, Passage, Verdict
from robust_rag.check import closed_book
from robust_rag.check.short_answers import DRAFT_TOKENS, STOPS
from robust_rag.encoders.extractor import AnswerExtractor
from robust_rag.encoders.verifier import LazyVerifiers
from robust_rag.evaluate import prompts
from robust_rag.evaluate.prompts import PromptName
from robust_rag.evaluate.reuse import reusing_session
from robust_rag.generators import Completion, Generator, Prompt, Purpose
from robust_rag.generators.local import LocalGenerator
from robust_rag.revisions import revision_for

_CLOSED_BOOK_COMPLETIONS = 32_768


class Bench:
    """A generator, with what its methods keep from one case to the next."""

    def __init__(self, generator: Generator, device: torch.device, dtype: torch.dtype) -> None:
        """The device and the dtype are those of the models in this process."""
        self.generator = generator
        self.device = device
        self.dtype = dtype
        self.closed_book: LRUCache[str, Completion] = LRUCache(_CLOSED_BOOK_COMPLETIONS)
        self.verifiers = LazyVerifiers(None, device, dtype)
        self._extractors: dict[tuple[str, str | None], AnswerExtractor] = {}

    @classmethod
    def local(cls, generator: LocalGenerator) -> "Bench":
        return cls(generator, generator.model.network.device, generator.model.dtype)

    def extractor(self, name: str, revision: str | None) -> AnswerExtractor:
        key = (name, revision_for(name, revision))
        if key not in self._extractors:
            self._extractors[key] = AnswerExtractor(name, self.device, self.dtype, revision)
        return self._extractors[key]


@dataclass(frozen=True)
class Said:
    """A method's reply."""

    text: str
    finish: Callable[[str], Awaitable[str]]
    """The few words with which the method goes on, had its reply begun with the given text.

    It needs a generator with prefill.
    """
    short_answer: str | None = None
    verdict: Verdict | None = None
    gate: float | None = None
    confidence: float | None = None
    verdicts: dict[str, Verdict] | None = None
    """By false_alarm_rate."""


class Trial:
    """One question over one context. The methods that take it in turn share one session."""

    def __init__(
        self,
        bench: Bench,
        question: str,
        passages: Sequence[Passage],
        prompt: PromptName,
        max_tokens: int,
    ) -> None:
        self.question, self.passages, self.max_tokens = question, passages, max_tokens
        self.request = prompts.request(prompt, question, passages)
        self.messages = prompts.messages(prompt, question, passages)
        self.closed_book = prompts.messages(prompt, question, [])
        self.session = reusing_session(bench.generator, bench.closed_book)

    async def say(
        self, messages: Sequence[Message], opening: str = "", *, before: Sequence[Message] = ()
    ) -> Said:
        """A reply that begins with `opening`. `before` are turns that every case begins with."""
        start = Prompt([*before, Message(role="user", content="")]) if before else None
        prompt = Prompt([*before, *messages], shared_start=start)
        text = await self._write(replace(prompt, prefill=opening))
        return Said(opening + text, partial(self.finish, prompt))

    async def recall(self) -> Said:
        """The reply with no context, prompted as requery is, so that the model does not decline."""
        question, capabilities = (
            self.closed_book[-1]["content"],
            self.session.generator.capabilities,
        )
        prompt = closed_book.reply_prompt(self.closed_book[-1:], question, capabilities)
        text = await self._write(prompt)
        return Said(text.strip(), lambda lead: self.finish(prompt, f" {lead}"))

    async def finish(self, prompt: Prompt, lead: str) -> str:
        purpose = Purpose.SHORT_ANSWER if prompt.purpose is Purpose.REPLY else prompt.purpose
        going_on = Prompt(
            prompt.messages, purpose, prompt.prefill + lead, DRAFT_TOKENS, 0.0, stop=STOPS
        )
        return (await self.session.complete(going_on)).text

    async def _write(self, prompt: Prompt) -> str:
        greedy = replace(prompt, max_tokens=self.max_tokens, temperature=0.0)
        return (await self.session.complete(greedy)).text

    def close(self) -> None:
        self.session.close()


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    label: str
    """The name, with the weights' folder if the name alone is taken twice."""
    bench: Bench
    reply: Callable[[Trial], Awaitable[Said]]
    identity: str = field(repr=False)
    """Changes with the model and the weights."""
    config: BaseConfig | None = None
    calibrated_on: Sequence[str] = ()
    """The data behind its judge."""
    parameters: int = 0
    """How many were trained."""
