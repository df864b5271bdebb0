"""What the pipeline needs of a language model: a prompt goes in, and text comes out."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from contextlib import aclosing
from dataclasses import astuple, dataclass
from enum import StrEnum
from typing import Any, TypeVar

from robust_rag import background
from robust_rag.answer import FinishReason, Message, ToolCall
from robust_rag.errors import ModelError

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a generator can do beyond writing text. They decide which evidence the check has."""

    prefill: bool = False
    """It continues a reply that `Prompt.prefill` begins."""
    logprobs: bool = False
    """It gives the log-probability of each token that it writes."""
    sampling: bool = False
    """It obeys `Prompt.temperature`."""
    scoring: bool = False
    """It gives the log-probability of a token that it did not write, by `Session.score`."""

    def cover(self, needs: "Capabilities") -> bool:
        pairs = zip(astuple(self), astuple(needs), strict=True)
        return all(have or not needed for have, needed in pairs)


class Purpose(StrEnum):
    """Why a call is made."""

    REPLY = "reply"
    """The reply to the user's own prompt. It is the only call in which the model may think."""
    MEMORY_REPLY = "memory-reply"
    """The reply to the user's prompt without its context."""
    DRAFT = "draft"
    """A short answer from the context, for the check."""
    SHORT_ANSWER = "short-answer"
    """The reply, boiled down to a few words."""
    CLOSED_BOOK = "closed-book"
    """The question without its context, for the check."""

    @property
    def is_shown(self) -> bool:
        """Whether the user reads the text. The other calls are the check's own."""
        return self in (Purpose.REPLY, Purpose.MEMORY_REPLY)

    @property
    def is_from_memory(self) -> bool:
        return self in (Purpose.CLOSED_BOOK, Purpose.MEMORY_REPLY)


@dataclass(frozen=True)
class Prompt:
    """One call to a generator. It asks only for what the generator's capabilities allow."""

    messages: Sequence[Message]
    purpose: Purpose = Purpose.REPLY
    prefill: str = ""
    """The start of the reply. `Completion.text` does not repeat it."""
    max_tokens: int | None = None
    temperature: float | None = None
    """For both, None leaves the model's own setting."""
    seed: int | None = None
    stop: Sequence[str] = ()
    """Text that ends the reply, and is left out of it. It does not end the model's thinking."""
    logprobs: bool = False
    schema: Mapping[str, Any] | None = None
    """A JSON schema that the reply is held to."""
    tools: Sequence[Mapping[str, Any]] = ()
    """Each with a `name`, a `description` and `parameters`; only if `Generator.calls_tools`."""
    tool_choice: str = "auto"
    """Or "required"."""
    shared_start: "Prompt | None" = None
    """A prompt that many others begin like, so that its KV cache is worth keeping.

    All scopes share that cache, so it holds our own fixed text alone.
    """
    hint: str = ""
    """Words that the reply may repeat. Like `shared_start`, it changes only the speed."""
    least_logprob: float | None = None
    """The caller has no use for a text with a less likely token, so it may end at that token."""


@dataclass(frozen=True)
class Completion:
    """What a generator wrote."""

    text: str
    finish_reason: FinishReason = "stop"
    logprobs: Sequence[float] = ()
    """One for each token, the one that ended the text included."""
    thinking: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0


class Generator(ABC):
    """A language model. Its coroutines run on the event loop of `robust_rag.background`."""

    name: str
    capabilities: Capabilities = Capabilities()
    """Known once `load` has returned."""
    calls_tools: bool = False
    """Whether it takes `Prompt.tools`. If not, our own prompts and schemas make the calls."""
    window: int | None = None
    """The most tokens in a prompt and its reply together, if that is known."""
    batch_size: int = 8
    """How many requests of one batch run at once."""

    async def load(self) -> None:  # noqa: B027 (most generators have nothing to find out)
        """Find out the capabilities and the window."""

    @abstractmethod
    def stream(self, prompt: Prompt) -> AsyncGenerator[str | Completion, None]:
        """Pieces of text, and last the `Completion` that they join to."""

    async def complete(self, prompt: Prompt) -> Completion:
        return await read_stream(self.stream(prompt))

    def identity(self) -> dict[str, Any]:
        """What decides its replies, as JSON types, for a cache key. It holds no secret."""
        return {"model": self.name}

    def validate(self, prompt: Prompt) -> int | None:
        """Refuse a prompt that is known not to work, before any call is made.

        Returns its number of tokens, if that can be counted exactly.
        """
        return None

    def require_room_for(self, text: str) -> None:  # noqa: B027 (most cannot tell)
        """Refuse a text that is surely too long, quickly and before it is parsed."""

    def count_tokens(self, messages: Sequence[Message]) -> int:
        """With no tokenizer, this is an estimate that errs high on English prose."""
        return sum(self.count_text(message["content"]) + 8 for message in messages)

    def count_text(self, text: str) -> int:
        return -(-len(text.encode(errors="replace")) // 3)

    def token_ids(self, text: str) -> list[int]:
        raise ModelError(f"The tokenizer of {self.name} is not in this process.")

    def session(self, scope: str | None = None) -> "Session":
        return Session(self, scope)


class Session:
    """The calls that one request makes to a generator. Closing it stops those still running."""

    def __init__(self, generator: Generator, scope: str | None = None) -> None:
        self.generator = generator
        self.scope = scope
        """Sessions of one scope may reuse each other's work. With None, nothing is kept."""
        self.completions: list[Completion] = []
        """Of every finished call, for the count of tokens."""
        self.context_is_read = asyncio.Event()
        """Set once a reply could start beside the running draft, and not read the context again."""
        self._tasks: list[asyncio.Task[Any]] = []

    async def complete(
        self, prompt: Prompt, on_text: Callable[[str], None] | None = None
    ) -> Completion:
        """With `on_text`, the text is also passed on piece by piece."""
        completion = await self._generate(prompt, on_text)
        self.completions.append(completion)
        return completion

    async def score(self, prompt: Prompt, text: str) -> float:
        """The log-probability that the reply begins with the first token of the text."""
        raise ModelError(f"{self.generator.name} cannot score a text.")

    async def compute(self, work: Callable[[], T]) -> T:
        """Run an encoder, off the event loop."""
        return await background.compute(work)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work that goes on beside the caller's."""
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
            task.add_done_callback(background.ignore_outcome)

    async def _generate(self, prompt: Prompt, on_text: Callable[[str], None] | None) -> Completion:
        if on_text is None:
            return await self.generator.complete(prompt)
        return await read_stream(self.generator.stream(prompt), on_text)


async def read_stream(
    stream: AsyncGenerator[str | Completion, None], on_text: Callable[[str], None] | None = None
) -> Completion:
    async with aclosing(stream):
        async for item in stream:
            if isinstance(item, Completion):
                return item
            if on_text:
                on_text(item)
    raise ModelError("The model's stream ended before its reply did.")
