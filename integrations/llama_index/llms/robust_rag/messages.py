"""LlamaIndex's messages and nodes to the core's, and an `Answer` back as a response."""

from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from contextlib import aclosing, closing
from typing import Any, TypeVar

from llama_index.core.base.llms.types import (
    AudioBlock,
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
    VideoBlock,
)
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore
from llama_index.llms.robust_rag.tools import call_blocks, calls_in

from robust_rag.answer import Answer, Chunk, Message
from robust_rag.errors import InputError
from robust_rag.generators.wrapped.call import Call
from robust_rag.metadata import passage_with

Response = TypeVar("Response", ChatResponse, CompletionResponse)

KEY = "robust_rag"
_ROLES = {"developer": "system", "chatbot": "assistant", "model": "assistant", "function": "tool"}
_SOURCE_KEYS = ("source", "file_name", "url")


class Rendered(list[ChatMessage]):
    """A template's messages, with the `Request` fields that its variables gave.

    `LLM.predict`, its streaming and async twins and the structured programs all hand their
    messages on to `chat` unchanged, so the fields travel without any state on the LLM.
    """

    def __init__(self, messages: Sequence[ChatMessage], **fields: Any) -> None:
        super().__init__(messages)
        self.fields = fields
        self.context = ""
        self.with_context: Callable[[str], Rendered] | None = None
        """The same template around another context, if it has one."""
        self.as_first: Sequence[ChatMessage] = ()
        """A refine step's chunk in the template of a first chunk, if that is known."""


def request(prompt: str | Sequence[ChatMessage], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of the core's `chat` and `stream` for one LlamaIndex call."""
    fields = {**(prompt.fields if isinstance(prompt, Rendered) else {}), **kwargs}
    fields["messages"] = prompt if isinstance(prompt, str) else turns(prompt)
    if isinstance(prompt, Rendered) and prompt.as_first:
        fields["first_messages"] = turns(prompt.as_first)
    if isinstance(context := fields.get("context"), list | tuple):
        fields["context"] = [_passage(item) for item in context]
    else:
        fields["context"] = _passage(context)
    return fields


def turns(messages: Sequence[ChatMessage]) -> list[Message]:
    for block in (block for message in messages for block in message.blocks):
        if isinstance(block, ImageBlock | AudioBlock | VideoBlock | DocumentBlock):
            kind = block.block_type
            raise InputError(f"The model reads text only; a message has a {kind!r} block.")
    names: dict[str, str] = {}
    found = []
    for message in messages:
        turn = Message(role=_role(message), content=message.content or "", native=message)
        if calls := calls_in(message):
            names |= {call.id: call.name for call in calls}
            turn["tool_calls"] = calls
        elif turn["role"] == "tool":
            given = message.additional_kwargs
            turn["tool_call_id"] = str(given.get("tool_call_id") or "")
            turn["name"] = given.get("name") or names.get(turn["tool_call_id"], "")
        found.append(turn)
    return found


def native_messages(messages: Sequence[Message]) -> list[ChatMessage]:
    """For a wrapped LLM. It gets the caller's own message wherever we have not changed it."""
    return list(map(_native_message, messages))


def source_of(node: BaseNode) -> str | None:
    return next((str(node.metadata[key]) for key in _SOURCE_KEYS if node.metadata.get(key)), None)


def completion(
    call: Call, text: str, answer: Answer | None, delta: str | None = None
) -> CompletionResponse:
    return CompletionResponse(text=text, delta=delta, **_metadata(call, answer))


def chat_response(
    call: Call, text: str, answer: Answer | None, delta: str | None = None
) -> ChatResponse:
    message = _reply(answer, call.reply) if answer else ChatMessage(role="assistant", content=text)
    return ChatResponse(message=message, delta=delta, **_metadata(call, answer))


def call_response(
    tool: str, call: Call, text: str, answer: Answer | None, delta: str | None = None
) -> ChatResponse:
    """For a reply in JSON that stands for a call to the tool."""
    response = chat_response(call, text, answer, delta)
    if answer:
        response.message.blocks.append(ToolCallBlock(tool_name=tool, tool_kwargs=text))
    return response


def responses(call: Call, build: Callable[..., Response]) -> Generator[Response, None, None]:
    def built(chunks: Generator[Chunk, None, None]) -> Generator[Response, None, None]:
        text = ""
        with closing(chunks):
            for chunk in chunks:
                text += chunk.text
                yield build(call, text, chunk.answer, chunk.text)

    return built(call.stream())


def aresponses(call: Call, build: Callable[..., Response]) -> AsyncGenerator[Response, None]:
    async def built(chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Response, None]:
        text = ""
        async with aclosing(chunks):
            async for chunk in chunks:
                text += chunk.text
                yield build(call, text, chunk.answer, chunk.text)

    return built(call.astream())


def _role(message: ChatMessage) -> str:
    return _ROLES.get(message.role.value, message.role.value)


def _native_message(turn: Message) -> ChatMessage:
    role, text, native = turn["role"], turn["content"], turn.get("native")
    if isinstance(native, ChatMessage) and (_role(native), native.content or "") == (role, text):
        return native
    blocks: list[Any] = [TextBlock(text=text), *call_blocks(turn.get("tool_calls") or ())]
    ids = {"tool_call_id": turn.get("tool_call_id")} if role == "tool" else {}
    return ChatMessage(role=role, blocks=blocks, additional_kwargs=ids)


def _reply(answer: Answer, wrapped: ChatResponse | None) -> ChatMessage:
    """It keeps what a wrapped LLM needs back: its signed thinking, and its own tool calls."""
    native = wrapped.message if wrapped else ChatMessage()
    thinking = [block for block in native.blocks if isinstance(block, ThinkingBlock)]
    if answer.thinking and not thinking:
        thinking = [ThinkingBlock(content=answer.thinking)]
    calls = [block for block in native.blocks if isinstance(block, ToolCallBlock)]
    provided = dict(native.additional_kwargs)
    if len(calls) != len(answer.tool_calls):
        calls = call_blocks(answer.tool_calls)
        provided.pop("tool_calls", None)
    text = [TextBlock(text=answer.text)] if answer.text or not calls else []
    blocks: list[Any] = [*thinking, *text, *calls]
    return ChatMessage(role="assistant", blocks=blocks, additional_kwargs=provided)


def _passage(item: Any) -> Any:
    """A node as a `Passage`. Anything else is for the core to take or refuse."""
    node = item.node if isinstance(item, NodeWithScore) else item
    if not isinstance(node, BaseNode):
        return item
    return passage_with(node.get_content(MetadataMode.NONE), source_of(node), node.metadata)


def _metadata(call: Call, answer: Answer | None) -> dict[str, Any]:
    if answer is None:
        return {}
    fields = answer.to_dict()
    input_tokens, output_tokens = call.billed_tokens(answer)
    # Token counters look in `raw`.
    usage = fields["usage"] | {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    raw = {"usage": usage, **({"wrapped": call.reply.raw} if call.reply else {})}
    return {"additional_kwargs": {KEY: fields}, "raw": raw}
