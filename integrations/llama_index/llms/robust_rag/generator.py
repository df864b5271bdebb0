"""Any LlamaIndex LLM as the core's `Generator`."""

import asyncio
import copy
import inspect
import uuid
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass
from typing import Any

from llama_index.core.base.llms.generic_utils import completion_response_to_chat_response
from llama_index.core.base.llms.types import ChatResponse, ThinkingBlock
from llama_index.core.callbacks.token_counting import get_tokens_from_response
from llama_index.core.llms import LLM, CustomLLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.llms.robust_rag.messages import native_messages
from llama_index.llms.robust_rag.tools import described_tool
from pydantic import BaseModel

from robust_rag.answer import ToolCall
from robust_rag.generators import Completion, Prompt
from robust_rag.generators.wrapped import models, relay, room
from robust_rag.generators.wrapped.generator import Attempt, WrappedGenerator, finish_reason


@dataclass(frozen=True)
class _Prepared:
    """A copy of the LLM for one call, and the arguments of its `chat`."""

    llm: Any
    arguments: dict[str, Any]


class LLMGenerator(WrappedGenerator):
    """Every call is made on a copy of the LLM, since some write to their own fields."""

    def __init__(self, llm: LLM, thinking: bool | None = None) -> None:
        super().__init__(llm, [llm], thinking)
        # `CustomLLM.achat` blocks the event loop. Each subclass has it in a wrapper of its own.
        self.is_async = inspect.unwrap(type(llm).achat) is not inspect.unwrap(CustomLLM.achat)
        self._found: dict[str, Any] = {}
        """Fields that the LLM has asked its server for."""
        self._clients: dict[str, Any] = {}
        """The clients that copies have opened, for later copies."""

    async def load(self) -> None:
        llm = self._copy()
        metadata = await asyncio.to_thread(lambda: llm.metadata)  # it may call the server
        self._keep_clients(llm)
        if getattr(self.model, "context_window", None) == -1:
            self._found["context_window"] = metadata.context_window
        own_window = llm.additional_kwargs.get("num_ctx") if models.is_ollama(llm) else None
        self.window = own_window or max(metadata.context_window, 0) or None
        takes_tools = isinstance(llm, FunctionCallingLLM)
        self.calls_tools = takes_tools and metadata.is_function_calling_model

    def __getstate__(self) -> dict[str, Any]:
        # Pickling an LLM deletes whatever it cannot pickle from the object itself.
        return vars(self) | {
            "model": self.model.model_copy(),
            "_clients": {},
            "behind_ollama": None,
        }

    def _items(self, attempt: Attempt) -> Generator[ChatResponse, None, None]:
        call = self._prepared(attempt)
        try:
            if room.is_needed(call.llm, attempt.prompt):
                _start_room_check(call, attempt.prompt).result()
            yield from _responses(call, attempt.streams)
        finally:
            self._keep_clients(call.llm)

    async def _async_items(self, attempt: Attempt) -> AsyncGenerator[ChatResponse, None]:
        call = self._prepared(attempt)
        try:
            if room.is_needed(call.llm, attempt.prompt):
                await asyncio.wrap_future(_start_room_check(call, attempt.prompt))
            async with aclosing(_async_responses(call, attempt.streams)) as responses:
                async for response in responses:
                    yield response
        finally:
            self._keep_clients(call.llm)

    def _text_of(self, item: ChatResponse) -> str:
        return item.delta or ""

    def _joined(self, items: Sequence[Any], prompt: Prompt) -> tuple[Completion, Any]:
        last: ChatResponse = items[-1]
        thoughts = [b.content or "" for b in last.message.blocks if isinstance(b, ThinkingBlock)]
        selections = []
        if prompt.tools:
            selections = self.model.get_tool_calls_from_response(last, error_on_no_tool_call=False)
        if room.is_from_ollama(_raw_fields(last)) and models.is_a(self.model, "OpenAI"):
            self.behind_ollama = self.behind_ollama or (self._copy()._get_client(), self.name)
        input_tokens, output_tokens = _token_counts(last)
        endings = [finish_reason(_raw_fields(item)) for item in items[-2:]]  # usage may come last
        completion = Completion(
            last.message.content or "",
            "length" if "length" in endings else "stop",
            thinking="".join(thoughts) or None,
            tool_calls=tuple(
                ToolCall(own.tool_name, own.tool_kwargs, own.tool_id or f"call_{uuid.uuid4().hex}")
                for own in selections
            ),
            input_tokens=input_tokens,
            output_tokens=output_tokens,
        )
        return completion, last

    def _prepared(self, attempt: Attempt) -> _Prepared:
        prompt = attempt.prompt
        llm, options = models.adjusted(self._copy(), attempt.options, prompt, self.thinking)
        if attempt.call:  # a handler that both LLMs have would count every token twice
            manager = llm.callback_manager = copy.copy(llm.callback_manager)
            manager.handlers = [h for h in manager.handlers if h not in attempt.call.handlers]
        if attempt.streams and models.is_a(llm, "OpenAI") and llm.metadata.is_chat_model:
            options.setdefault("stream_options", {"include_usage": True})

        messages = native_messages(prompt.messages)
        if not prompt.tools:
            return _Prepared(llm, {"messages": messages, **_schema_options(llm, prompt), **options})
        if "strict" in attempt.tool_options:
            options["strict"] = attempt.tool_options["strict"]
        arguments = llm._prepare_chat_with_tools_compat(
            list(map(described_tool, prompt.tools)),
            chat_history=messages,
            allow_parallel_tool_calls=attempt.tool_options.get("parallel_tool_calls", True),
            tool_required=prompt.tool_choice == "required",
            **options,
        )
        return _Prepared(llm, arguments)

    def _copy(self) -> Any:
        llm = self.model.model_copy(update=self._found)
        for name, client in self._clients.copy().items():
            setattr(llm, name, client)
        return llm

    def _keep_clients(self, llm: Any) -> None:
        for name, value in (llm.__pydantic_private__ or {}).items():
            if name.endswith("client") and value is not None:
                self._clients.setdefault(name, value)


def _responses(call: _Prepared, streams: bool) -> Generator[ChatResponse, None, None]:
    """By the first method that the LLM has: `stream_chat`, `chat` or `complete`."""
    if streams:
        with (
            suppress(NotImplementedError),
            closing(call.llm.stream_chat(**call.arguments)) as parts,
        ):
            yield from parts
            return
    try:
        response = call.llm.chat(**call.arguments)
    except NotImplementedError:
        response = completion_response_to_chat_response(call.llm.complete(**_as_prompt(call)))
    yield _as_one_piece(response)


async def _async_responses(call: _Prepared, streams: bool) -> AsyncGenerator[ChatResponse, None]:
    """By `astream_chat` or `achat`, or else by the sync methods on a thread."""
    if streams:
        with suppress(NotImplementedError):
            async for response in await call.llm.astream_chat(**call.arguments):
                yield response
            return
    with suppress(NotImplementedError):
        yield _as_one_piece(await call.llm.achat(**call.arguments))
        return
    async with aclosing(relay.from_thread(lambda: _responses(call, streams))) as responses:
        async for response in responses:
            yield response


def _as_prompt(call: _Prepared) -> dict[str, Any]:
    options = dict(call.arguments)
    prompt = call.llm.messages_to_prompt(options.pop("messages"))
    return {"prompt": prompt, "formatted": True, **options}


def _as_one_piece(response: ChatResponse) -> ChatResponse:
    return response.model_copy(update={"delta": response.message.content})


def _schema_options(llm: Any, prompt: Prompt) -> dict[str, Any]:
    """LlamaIndex has no common way to hold a JSON schema. Other LLMs have the prompt alone."""
    if prompt.schema is None:
        return {}
    if models.is_ollama(llm):
        return {"format": dict(prompt.schema)}
    if models.is_a(llm, "OpenAI") and llm._should_use_structure_outputs():
        wanted = {"name": "reply", "schema": dict(prompt.schema)}
        return {"response_format": {"type": "json_schema", "json_schema": wanted}}
    return {}


def _start_room_check(call: _Prepared, prompt: Prompt) -> Any:
    llm = call.llm
    think = call.arguments.get("think") or llm.thinking
    return room.start_check(llm.client, llm.model, prompt, llm._model_kwargs, think)


def _token_counts(response: ChatResponse) -> tuple[int, int]:
    with suppress(TypeError, ValueError, AttributeError):  # `raw` may be of any type
        input_tokens, output_tokens = get_tokens_from_response(response)
        return input_tokens or 0, output_tokens or 0
    return 0, 0


def _raw_fields(response: ChatResponse) -> Mapping[str, Any]:
    """With those of the first choice, where the provider gives a list."""
    raw = _as_dict(response.raw)
    first = next(iter(raw.get("choices") or ()), None)
    return raw | _as_dict(first) | response.additional_kwargs


def _as_dict(value: object) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping | BaseModel) else {}
