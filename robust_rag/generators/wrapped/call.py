"""One call to a framework's class, with the parts that the core has no field for."""

from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from dataclasses import fields, replace
from typing import Any

from robust_rag.answer import Answer, Chunk
from robust_rag.request import Request

_CORE_FIELDS = {field.name for field in fields(Request)}
_TOOL_OPTIONS = ("parallel_tool_calls", "strict", "structured_method")

current: ContextVar["Call | None"] = ContextVar("robust_rag_call", default=None)


class Call:
    """Carries options to a wrapped model, and its own message back."""

    def __init__(self, core: Any, arguments: Mapping[str, Any]) -> None:
        """`core` is a `robust_rag.RobustLLM`. Only a wrapped model takes unknown options."""
        self._core = core
        self._request = dict(arguments)
        self.tool_options = self._take([name for name in _TOOL_OPTIONS if name in arguments])
        unknown = [name for name in self._request if name not in _CORE_FIELDS]
        wraps = getattr(core.settings.model, "takes_options", False)
        self.options = self._take(unknown if wraps else [])
        self.handlers: list[Any] = []
        """The callback handlers that are told of the call as a whole."""
        self.reply: Any = None
        """The wrapped model's last message to the user, in the framework's own type."""

    def chat(self) -> Answer:
        with self._as_current():
            return self._trimmed(self._core.chat(**self._request))

    async def achat(self) -> Answer:
        with self._as_current():
            return self._trimmed(await self._core.achat(**self._request))

    def stream(self) -> Generator[Chunk, None, None]:
        chunks = self._core.stream(**self._request)  # now, for the captures that are open

        def read() -> Generator[Chunk, None, None]:
            with closing(chunks):
                with self._as_current():  # the request starts at the first read
                    first = next(chunks)
                yield self._trimmed_chunk(first)
                yield from map(self._trimmed_chunk, chunks)

        return read()

    def astream(self) -> AsyncGenerator[Chunk, None]:
        chunks = self._core.astream(**self._request)

        async def read() -> AsyncGenerator[Chunk, None]:
            async with aclosing(chunks):
                with self._as_current():
                    first = await anext(chunks)
                yield self._trimmed_chunk(first)
                async for chunk in chunks:
                    yield self._trimmed_chunk(chunk)

        return read()

    def billed_tokens(self, answer: Answer) -> tuple[int, int]:
        """Input and output. The check's calls count where the model runs elsewhere."""
        usage = answer.usage
        if self._core.settings.is_local:
            return usage.input_tokens, usage.output_tokens
        return (
            usage.input_tokens + usage.check_input_tokens,
            usage.output_tokens + usage.check_output_tokens,
        )

    def _take(self, names: list[str]) -> dict[str, Any]:
        return {name: self._request.pop(name) for name in names}

    @contextmanager
    def _as_current(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def _trimmed(self, answer: Answer) -> Answer:
        """Not every model can be told to make one call at a time."""
        if self.tool_options.get("parallel_tool_calls") is False:
            return replace(answer, tool_calls=answer.tool_calls[:1])
        return answer

    def _trimmed_chunk(self, chunk: Chunk) -> Chunk:
        return replace(chunk, answer=self._trimmed(chunk.answer)) if chunk.answer else chunk
