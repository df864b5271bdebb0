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
    ThinkingBlock,
    VideoBlock,
)
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore

from robust_rag.answer import Answer, Chunk, Message, Passage
from robust_rag.errors import InputError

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


def request(prompt: str | Sequence[ChatMessage], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of the core's `chat` and `stream` for one LlamaIndex call."""
    fields = {**(prompt.fields if isinstance(prompt, Rendered) else {}), **kwargs}
    fields["messages"] = prompt if isinstance(prompt, str) else turns(prompt)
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
    return [
        Message(role=_ROLES.get(m.role.value, m.role.value), content=m.content or "")
        for m in messages
    ]


def source_of(node: BaseNode) -> str | None:
    return next((str(node.metadata[key]) for key in _SOURCE_KEYS if node.metadata.get(key)), None)


def completion(text: str, answer: Answer | None, delta: str | None = None) -> CompletionResponse:
    return CompletionResponse(text=text, delta=delta, **_metadata(answer))


def chat_response(text: str, answer: Answer | None, delta: str | None = None) -> ChatResponse:
    message = ChatMessage(role="assistant", content=text)
    if answer and answer.thinking:
        message.blocks.insert(0, ThinkingBlock(content=answer.thinking))
    return ChatResponse(message=message, delta=delta, **_metadata(answer))


def responses(
    chunks: Generator[Chunk, None, None], build: Callable[..., Response]
) -> Generator[Response, None, None]:
    text = ""
    with closing(chunks):
        for chunk in chunks:
            text += chunk.text
            yield build(text, chunk.answer, chunk.text)


async def aresponses(
    chunks: AsyncGenerator[Chunk, None], build: Callable[..., Response]
) -> AsyncGenerator[Response, None]:
    text = ""
    async with aclosing(chunks):
        async for chunk in chunks:
            text += chunk.text
            yield build(text, chunk.answer, chunk.text)


def _passage(item: Any) -> Any:
    """A node as a `Passage`. Anything else is for the core to take or refuse."""
    node = item.node if isinstance(item, NodeWithScore) else item
    if not isinstance(node, BaseNode):
        return item
    return Passage(node.get_content(MetadataMode.NONE), source_of(node))


def _metadata(answer: Answer | None) -> dict[str, Any]:
    if answer is None:
        return {}
    fields = answer.to_dict()
    # Token counters look in `raw`.
    return {"additional_kwargs": {KEY: fields}, "raw": {"usage": fields["usage"]}}
