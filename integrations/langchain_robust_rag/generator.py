"""Any LangChain chat model as the core's `Generator`."""

import asyncio
import inspect
import uuid
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables import Runnable, RunnableLambda, RunnableSequence
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import context as tracing
from langchain_core.utils.function_calling import convert_to_openai_tool
from langsmith import tracing_context

from langchain_robust_rag import runnables
from langchain_robust_rag.messages import native_messages
from robust_rag.answer import ToolCall
from robust_rag.errors import ModelError
from robust_rag.generators import Completion, Prompt
from robust_rag.generators.wrapped import models, room
from robust_rag.generators.wrapped.generator import Attempt, WrappedGenerator, finish_reason


class ChatModelGenerator(WrappedGenerator):
    """The model's own callbacks see every call. The caller's see none, but one run of ours."""

    def __init__(self, model: Runnable[Any, Any], thinking: bool | None = None) -> None:
        fixed, parts, options = runnables.resolved(model)
        super().__init__(fixed, parts, thinking)
        self.calls_tools = all(_overrides(part, "bind_tools") for part in parts)
        self.is_async = all(_overrides(part, "_astream", "_agenerate") for part in parts)
        self.prefers_whole = runnables.recovers(fixed) or any(part.cache for part in parts)
        self.window = min(filter(None, map(_window, parts)), default=None)
        self.profile: dict[str, Any] = dict(parts[0].profile or {})
        self._openai_models = {
            name: (client, name)
            for name, part in zip(map(models.name_of, parts), parts, strict=True)
            if (client := getattr(part, "root_client", None))
        }
        tools = [convert_to_openai_tool(tool) for tool in options.get("tools") or ()]
        self.bound_tools = tools if all("function" in tool for tool in tools) else []
        """The core must know of these, since a reply may be a call to one."""

    def _items(self, attempt: Attempt) -> Generator[AIMessage, None, None]:
        runnable, messages = self._prepared(attempt), native_messages(attempt.prompt.messages)
        with _hidden_from_caller():
            if attempt.streams:
                yield from runnable.stream(messages)
            else:
                yield runnable.invoke(messages)

    async def _async_items(self, attempt: Attempt) -> AsyncGenerator[AIMessage, None]:
        runnable, messages = self._prepared(attempt), native_messages(attempt.prompt.messages)
        with _hidden_from_caller():
            if attempt.streams:
                async for chunk in runnable.astream(messages):
                    yield chunk
            else:
                yield await runnable.ainvoke(messages)

    def _text_of(self, item: AIMessage) -> str:
        return str(item.text)

    def _joined(self, items: Sequence[Any], prompt: Prompt) -> tuple[Completion, AIMessage]:
        whole = add_ai_message_chunks(*items) if isinstance(items[0], AIMessageChunk) else items[0]
        message = cast(AIMessage, message_chunk_to_message(whole))
        if message.invalid_tool_calls and not message.tool_calls:
            call = message.invalid_tool_calls[0]
            raise ModelError(f"The arguments for {call['name']} are not JSON: {call['args']!r}.")
        if room.is_from_ollama(message.response_metadata):
            name = message.response_metadata.get("model_name", self.name)
            self.behind_ollama = self._openai_models.get(name)
        blocks = message.content_blocks
        thinking = "".join(b.get("reasoning", "") for b in blocks if b["type"] == "reasoning")
        usage: Mapping[str, Any] = message.usage_metadata or {}
        completion = Completion(
            str(message.text),
            finish_reason(message.response_metadata),
            thinking=thinking or message.additional_kwargs.get("reasoning_content"),
            tool_calls=tuple(
                ToolCall(call["name"], call["args"], call["id"] or f"call_{uuid.uuid4().hex}")
                for call in message.tool_calls
            ),
            input_tokens=usage.get("input_tokens", 0),
            output_tokens=usage.get("output_tokens", 0),
        )
        return completion, message

    def _prepared(self, attempt: Attempt) -> Runnable[Any, Any]:
        return runnables.rebuilt(self.model, partial(self._set_up, attempt), attempt.options)

    def _set_up(
        self, attempt: Attempt, model: BaseChatModel, options: dict[str, Any]
    ) -> Runnable[Any, Any]:
        prompt = attempt.prompt
        model, options = models.adjusted(model, options, prompt, self.thinking)
        if getattr(model, "stream_usage", False) is None:  # ChatOpenAI, on another host
            model = model.model_copy(update={"stream_usage": True})
        if prompt.tools or self.bound_tools:
            options.pop("tools", None)
        if not prompt.tools and self.bound_tools:
            options.pop("tool_choice", None)
        bound = _with_tools(model, attempt) if prompt.tools else _with_schema(model, attempt)
        bound = bound.bind(**options | dict(getattr(bound, "kwargs", {})))
        if room.is_needed(model, prompt):
            return _room_check(model, options, prompt) | bound
        return bound


def _with_tools(model: BaseChatModel, attempt: Attempt) -> Runnable[Any, Any]:
    prompt = attempt.prompt
    named = inspect.signature(model.bind_tools).parameters
    options = {name: value for name, value in attempt.tool_options.items() if name in named}
    if prompt.tool_choice == "required":
        options["tool_choice"] = "any"
    if prompt.schema is not None and "response_format" in named:
        options["response_format"] = _titled(prompt.schema)
    tools = [{"type": "function", "function": dict(tool)} for tool in prompt.tools]
    return model.bind_tools(tools, **options)


def _with_schema(model: BaseChatModel, attempt: Attempt) -> Runnable[Any, Any]:
    """The model's own way to hold a schema, without its parser. The prompt asks for it too."""
    schema, method = attempt.prompt.schema, attempt.tool_options.get("structured_method")
    if schema is None or not _overrides(model, "with_structured_output", "bind_tools"):
        return model
    options: dict[str, Any] = {"method": method} if method else {}
    structured = model.with_structured_output(_titled(schema), **options)
    return structured.first if isinstance(structured, RunnableSequence) else model


def _titled(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"title": "reply", **schema}


def _room_check(model: Any, options: Mapping[str, Any], prompt: Prompt) -> Runnable[Any, Any]:
    """A step before the model, so that a fallback can take a prompt that is too long for it."""
    sent = model._chat_params([], **options)
    start = partial(
        room.start_check, model._client, sent["model"], prompt, sent["options"], sent["think"]
    )

    def check(messages: Any) -> Any:
        start().result()
        return messages

    async def async_check(messages: Any) -> Any:
        await asyncio.wrap_future(start())
        return messages

    return RunnableLambda(check, async_check, name="require_room")


@contextmanager
def _hidden_from_caller() -> Iterator[None]:
    """Keeps out the handlers that LangChain would take from the caller's context variables.

    They would stream the check's text as the answer, and count every token twice. This runs in a
    copy of the caller's context, so nothing has to be put back.
    """
    var_child_runnable_config.set(None)
    tracing.tracing_v2_callback_var.set(None)
    for variable, *_ in tracing._configure_hooks:
        variable.set(None)
    with tracing_context(enabled=False, parent=False):
        yield


def _overrides(model: BaseChatModel, *methods: str) -> bool:
    return any(getattr(type(model), name) is not getattr(BaseChatModel, name) for name in methods)


def _window(model: BaseChatModel) -> int | None:
    return getattr(model, "num_ctx", None) or (model.profile or {}).get("max_input_tokens")
