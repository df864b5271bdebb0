"""LangChain's messages and a call's arguments to the core's, and back."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.messages.tool import tool_call, tool_call_chunk

from robust_rag.answer import Answer, Chunk, Message, ToolCall
from robust_rag.errors import InputError
from robust_rag.generators.wrapped.call import Call
from robust_rag.metadata import passage_with

KEY = "robust_rag"
_MEDIA_BLOCKS = {"image", "audio", "video", "file"}
_ORIGINAL = "wrapped_message"


def request(
    messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The arguments of the core's `chat` and `stream` for one LangChain call."""
    fields = {**kwargs, "messages": turns(messages), "stop": stop}
    fields.pop("stream", None)  # LangChain has acted on this switch, yet passes it on
    if wanted := fields.pop("response_format", None):
        fields["schema"] = _schema(wanted)
    fields["context"] = passages(kwargs.get("context"))
    return fields


def passages(context: Any) -> Any:
    """A context, with each `Document` in it as a `Passage`."""
    return list(map(_passage, context)) if isinstance(context, list | tuple) else _passage(context)


def turns(messages: Sequence[BaseMessage]) -> list[Message]:
    names: dict[str | None, str] = {}
    found = []
    for message in messages:
        turn = Message(role=_role(message), content=_text(message), native=message)
        if isinstance(message, AIMessage) and message.tool_calls:
            names |= {call["id"]: call["name"] for call in message.tool_calls}
            turn["tool_calls"] = [
                ToolCall(c["name"], c["args"], c["id"] or "") for c in message.tool_calls
            ]
        elif isinstance(message, ToolMessage):
            name = message.name or names.get(message.tool_call_id, "")
            # An error's text is no retrieval, whatever tool it came from.
            turn["name"] = f"{name}, which failed" if message.status == "error" else name
            turn["tool_call_id"] = message.tool_call_id
            items = message.artifact if isinstance(message.artifact, list | tuple) else ()
            if all(isinstance(item, Document) for item in items):
                turn["passages"] = list(map(_passage, items))
        found.append(turn)
    return found


def native_messages(messages: Sequence[Message]) -> list[BaseMessage]:
    """For a wrapped model. It gets the caller's own message wherever we have not changed it."""
    return list(map(_native_message, messages))


def reply(answer: Answer, call: Call, model_name: str) -> AIMessage:
    calls = [tool_call(name=c.name, args=c.arguments, id=c.id) for c in answer.tool_calls]
    return AIMessage(answer.text, tool_calls=calls, **_metadata(answer, call, model_name))


def piece(chunk: Chunk, call: Call, model_name: str) -> AIMessageChunk:
    if chunk.answer is None:
        return AIMessageChunk(content=chunk.text)
    calls = [
        tool_call_chunk(name=made.name, args=json.dumps(made.arguments), id=made.id, index=index)
        for index, made in enumerate(chunk.answer.tool_calls)
    ]
    metadata = _metadata(chunk.answer, call, model_name)
    return AIMessageChunk(
        content=chunk.text, tool_call_chunks=calls, chunk_position="last", **metadata
    )


def _native_message(turn: Message) -> BaseMessage:
    role, text, native = turn["role"], turn["content"], turn.get("native")
    if isinstance(native, BaseMessage) and (_role(native), _text(native)) == (role, text):
        return _as_written(native)
    if role == "assistant":
        made = turn.get("tool_calls") or ()
        calls = [tool_call(name=call.name, args=call.arguments, id=call.id) for call in made]
        return AIMessage(text, tool_calls=calls)
    if role == "tool":
        return ToolMessage(text, tool_call_id=turn.get("tool_call_id", ""), name=turn.get("name"))
    return SystemMessage(text) if role == "system" else HumanMessage(text)


def _as_written(message: BaseMessage) -> BaseMessage:
    """A reply of ours as the wrapped model wrote it, with its signed thinking and its ids."""
    if not (original := message.response_metadata.get(_ORIGINAL)):
        return message
    metadata = {k: v for k, v in message.response_metadata.items() if k != _ORIGINAL}
    restored = message.model_copy(update={**original, "response_metadata": metadata})
    return restored if restored.text.strip() == message.text.strip() else message


def _metadata(answer: Answer, call: Call, model_name: str) -> dict[str, Any]:
    """Ours, over what a wrapped model has said of its own reply."""
    native: AIMessage = call.reply or AIMessage("")
    input_tokens, output_tokens = call.billed_tokens(answer)
    thinking = {"reasoning_content": answer.thinking} if answer.thinking else {}
    provided = dict(native.additional_kwargs)
    if len(native.tool_calls) != len(answer.tool_calls):
        provided.pop("tool_calls", None)
    metadata = {"model_name": model_name, **native.response_metadata}
    metadata |= {"finish_reason": answer.finish_reason, KEY: answer.to_dict()}
    if isinstance(native.content, list) and len(native.tool_calls) == len(answer.tool_calls):
        metadata[_ORIGINAL] = {"content": native.content, "id": native.id}
    return {
        "additional_kwargs": provided | thinking,
        "response_metadata": metadata,
        "usage_metadata": {
            **(native.usage_metadata or {}),
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        },
    }


def _schema(wanted: object) -> Any:
    """From OpenAI's `response_format`, which `create_agent` passes."""
    match wanted:
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": Mapping() as schema}}:
            return schema
    raise InputError("response_format is not a json_object or a json_schema in OpenAI's form.")


def _passage(item: Any) -> Any:
    """A `Document` as a `Passage`. Anything else is for the core to take or refuse."""
    if not isinstance(item, Document):
        return item
    source = item.metadata.get("source")
    return passage_with(item.page_content, None if source is None else str(source), item.metadata)


def _text(message: BaseMessage) -> str:
    texts = []
    for block in message.content_blocks:
        if block["type"] == "text" or (block["type"] == "text-plain" and "text" in block):
            texts.append(block["text"])
        elif block["type"] in _MEDIA_BLOCKS or block["type"] == "text-plain":
            raise InputError(f"The model reads text only; a message has a {block['type']!r} block.")
        elif block["type"] == "non_standard" and not isinstance(message, AIMessage):
            texts.append(_provider_text(block["value"]))
    return "\n".join(texts)


def _provider_text(block: Mapping[str, Any]) -> str:
    """A block that LangChain has no standard form for. None is dropped, since it may be context."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"json": value}:
            return json.dumps(value, ensure_ascii=False, default=str)
        case {"type": "search_result" | "tool_result", "content": content}:
            parts = [content] if isinstance(content, str) else map(_provider_text, content)
            return "\n".join(filter(None, [block.get("title"), *parts])) + "\n"
        case {"cachePoint": _}:  # Bedrock's mark holds no text
            return ""
    kind = block.get("type") or next(iter(block), "")
    raise InputError(f"The model reads text only; a message has a {kind!r} block.")


def _role(message: BaseMessage) -> str:
    match message:
        case SystemMessage():
            return "system"
        case AIMessage():
            return "assistant"
        case ToolMessage() | FunctionMessage():
            return "tool"
        case ChatMessage(role=role):
            return {"human": "user", "ai": "assistant", "developer": "system"}.get(role, role)
    return "user"
