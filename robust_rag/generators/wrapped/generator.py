"""A framework's model as a `Generator`. Each integration supplies the calls and the types."""

import asyncio
import json
import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from collections.abc import Generator as Iterating
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from robust_rag import background
from robust_rag.answer import FinishReason
from robust_rag.errors import InputError, ModelError
from robust_rag.forks import LongLock
from robust_rag.generators.base import Capabilities, Completion, Generator, Prompt, read_stream
from robust_rag.generators.turns import portable
from robust_rag.generators.wrapped import models, relay, room
from robust_rag.generators.wrapped.call import Call, current
from robust_rag.generators.wrapped.text import TextFilter, json_in
from robust_rag.journal import digest

_THINKING_TOKENS = 2048  # of room in a check call, where thinking cannot be switched off
_CHECK_SECONDS = 120  # for a check call to a model that takes no token limit
_CONNECTION_ARGUMENTS = ("base_url", "api_key", "max_retries")
_ENDINGS = ("finish_reason", "done_reason", "stop_reason", "stopReason", "status")
_CUT_SHORT = ("length", "max_tokens", "incomplete")

# One request makes several calls at once, which llama.cpp and its like do not survive.
_one_at_a_time = LongLock()


@dataclass(frozen=True)
class Attempt:
    """One call to the wrapped model."""

    prompt: Prompt
    streams: bool
    call: Call | None
    """None where the core is called without the framework's class."""

    @property
    def options(self) -> Mapping[str, Any]:
        return self.call.options if self.call else {}

    @property
    def tool_options(self) -> Mapping[str, Any]:
        return self.call.tool_options if self.call else {}


class WrappedGenerator(Generator):
    """Gives text alone, and samples where the model has a temperature."""

    batch_size = 32
    takes_options = True
    is_async = False
    """Whether the model's async methods are its own, and so block no loop and fill no pool."""
    prefers_whole = False
    """Whether it does something for a whole reply that it does not for a stream, such as retry."""

    def __init__(self, model: Any, parts: Sequence[BaseModel], thinking: bool | None) -> None:
        """`parts` are the models that may answer: the first, and then its fallbacks."""
        if thinking and not all(map(models.is_ollama, parts)):
            raise InputError("thinking is True; switch it on in the wrapped model instead.")
        self.model = model
        self.name = models.name_of(parts[0])
        self.capabilities = Capabilities(sampling=all(map(models.takes_temperature, parts)))
        self.thinking = thinking
        self._takes_limit = all(map(models.takes_limit, parts))
        self._in_process = any(map(models.runs_in_process, parts))
        self.behind_ollama: tuple[Any, str] | None = None
        """An OpenAI client and its model's name, once a reply has shown the server to be Ollama."""
        self._needs_room = False
        self._refuses_temperature = not self.capabilities.sampling

    def core_arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """For `robust_rag.RobustLLM`. The model's own settings hold where none of ours is given."""
        for name in _CONNECTION_ARGUMENTS:
            if given.get(name) is not None:
                raise InputError(f"Got {name} with a wrapped model; set it in that model instead.")
        return {"max_tokens": None, "temperature": None, **given, "model": self}

    def identity(self) -> dict[str, Any]:
        settings = digest(models.settings_of(self.model), self.thinking)
        return {"model": self.name, "class": type(self.model).__name__, "settings": settings}

    def validate(self, prompt: Prompt) -> None:
        if prompt.temperature and not self.capabilities.sampling:
            raise InputError(f"The temperature of {self.name} cannot be set; leave it out.")

    def stream(self, prompt: Prompt) -> AsyncGenerator[str | Completion, None]:
        return self._write(prompt, streams=True)

    async def complete(self, prompt: Prompt) -> Completion:
        if not prompt.purpose.is_shown:
            return await self._for_check(prompt)
        # A stream can be stopped, which a blocking call cannot.
        return await read_stream(self._write(prompt, streams=not self.prefers_whole))

    @abstractmethod
    def _items(self, attempt: Attempt) -> Iterating[Any, None, None]:
        """The model's chunks, or its whole reply as one item."""

    @abstractmethod
    def _async_items(self, attempt: Attempt) -> AsyncGenerator[Any, None]:
        """`_items`, by the model's async methods."""

    @abstractmethod
    def _text_of(self, item: Any) -> str:
        """The text that an item adds."""

    @abstractmethod
    def _joined(self, items: Sequence[Any], prompt: Prompt) -> tuple[Completion, Any]:
        """What the items say, and the framework's own message. A count may be left at 0."""

    async def _for_check(self, prompt: Prompt) -> Completion:
        """A reasoning model shows itself by refusing a setting, or by thinking its tokens away."""
        has_room, is_greedy = self._needs_room, not self._refuses_temperature
        spent = Completion("")
        while True:
            own = prompt if is_greedy else replace(prompt, temperature=None)
            try:
                written = await self._bounded(own, has_room)
            except Exception as error:
                if is_greedy and "temperature" in str(error).lower():
                    is_greedy = False
                elif not has_room and re.search(r"max_\w*tokens", str(error)):
                    has_room = True
                else:
                    raise
                continue
            is_cut = written.finish_reason == "length" or written.thinking
            if written.text or has_room or not is_cut:
                break
            spent, has_room = written, True
        self._needs_room |= has_room
        self._refuses_temperature |= not is_greedy
        return replace(
            written,
            input_tokens=written.input_tokens + spent.input_tokens,
            output_tokens=written.output_tokens + spent.output_tokens,
        )

    async def _bounded(self, prompt: Prompt, has_room: bool) -> Completion:
        """It is streamed where it can be, so that we can end it if the model does not."""
        streams = not (self._takes_limit and self.prefers_whole)
        extra = _THINKING_TOKENS if has_room else 0
        limit = asyncio.timeout(None if self._takes_limit or self._in_process else _CHECK_SECONDS)
        try:
            async with limit:
                return await read_stream(self._write(prompt, streams=streams, extra=extra))
        except TimeoutError:
            if not limit.expired():
                raise
            raise ModelError(
                f"{self.name} takes no token limit, and gave no short answer in {_CHECK_SECONDS} s."
            ) from None

    async def _write(
        self, prompt: Prompt, *, streams: bool, extra: int = 0
    ) -> AsyncGenerator[str | Completion, None]:
        """`extra` is added to the model's token limit, for its thinking."""
        sent = replace(
            prompt,
            messages=portable(prompt.messages),
            max_tokens=prompt.max_tokens and prompt.max_tokens + extra,
            temperature=prompt.temperature if self.capabilities.sampling else None,
        )
        attempt = Attempt(sent, streams, current.get())
        text = TextFilter(prompt, model_limits=self._takes_limit and not extra)
        items: list[Any] = []
        async with aclosing(self._relayed(attempt)) as stream:
            async for item in stream:
                items.append(item)
                piece = text.feed(self._text_of(item), last=False)
                if piece and prompt.schema is None:
                    yield piece
                if streams and text.is_finished:
                    break
        if not items:
            raise ModelError(f"{self.name} gave no reply.")
        if (piece := text.feed("", last=True)) and prompt.schema is None:
            yield piece

        written, native = self._joined(items, prompt)
        if self.behind_ollama and prompt.purpose.is_shown:
            await room.require_behind(*self.behind_ollama, sent)
        if attempt.call and prompt.purpose.is_shown:
            attempt.call.reply = native
        completion = self._completion(written, text, prompt)
        if prompt.schema is not None and completion.text:
            yield completion.text
        yield completion

    def _completion(self, written: Completion, text: TextFilter, prompt: Prompt) -> Completion:
        shown = text.text
        if prompt.schema is not None and not written.tool_calls:
            shown = json_in(shown, prompt.schema)
        elif prompt.schema is not None and not prompt.tools:  # the provider's way to hold a schema
            shown = json.dumps(written.tool_calls[0].arguments)
            written = replace(written, tool_calls=())
        ending = text.finish_reason or written.finish_reason
        return replace(
            written,
            text=shown,
            finish_reason=ending,
            thinking=written.thinking or text.thinking,
            input_tokens=written.input_tokens or self.count_tokens(prompt.messages),
            output_tokens=written.output_tokens or self.count_text(written.text),
        )

    def _relayed(self, attempt: Attempt) -> AsyncGenerator[Any, None]:
        loop = background.caller_loop.get()
        if loop and self.is_async and not self._in_process:
            return relay.from_loop(lambda: self._async_items(attempt), loop)
        turn = _one_at_a_time if self._in_process else None
        return relay.from_thread(lambda: self._items(attempt), turn)


def finish_reason(metadata: Mapping[str, Any]) -> FinishReason:
    """From a provider's own name and value for it."""
    given = (str(metadata.get(name)).lower() for name in _ENDINGS)
    return "length" if any(value.endswith(_CUT_SHORT) for value in given) else "stop"
