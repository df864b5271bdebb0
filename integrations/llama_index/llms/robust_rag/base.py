"""The LlamaIndex LLM: LlamaIndex's types in, the core's `Answer` out as a response."""

from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import AbstractContextManager, aclosing, closing
from typing import Any, TypeVar

from llama_index.core.base.llms.types import (
    AudioBlock,
    ChatMessage,
    ChatResponse,
    ChatResponseAsyncGen,
    ChatResponseGen,
    CompletionResponse,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
    DocumentBlock,
    ImageBlock,
    LLMMetadata,
    VideoBlock,
)
from llama_index.core.llms import LLM
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore
from llama_index.llms.robust_rag.templates import request_fields
from pydantic import BaseModel, field_serializer

import robust_rag
from robust_rag.answer import Answer, Chunk, Message, Passage
from robust_rag.errors import InputError

Response = TypeVar("Response", ChatResponse, CompletionResponse)

# LlamaIndex packs prompts by tiktoken's count, and a small vocabulary needs more tokens for
# the same text. Only this share of the room for a prompt is offered to it.
_PROMPT_SHARE = 0.5
_ROLES = {"developer": "system", "chatbot": "assistant", "model": "assistant", "function": "tool"}
_SOURCE_KEYS = ("source", "file_name", "url")


class _Rendered(list[ChatMessage]):
    """A template's messages, with the `Request` fields that its variables gave.

    `LLM.predict`, its streaming and async twins and the structured programs all hand their
    messages on to `chat` unchanged, so the fields travel without any state on the LLM.
    """

    def __init__(self, messages: Sequence[ChatMessage], **fields: Any) -> None:
        super().__init__(messages)
        self.fields = fields


class RobustLLM(LLM):
    """A local LLM that checks retrieved text against what it knows.

    It takes the arguments of `robust_rag.RobustLLM`, or `core=` to share one, beside
    LlamaIndex's own (`system_prompt`, `callback_manager` and so on). `chat` and `complete` take
    the fields of `robust_rag.request.Request`, with nodes allowed in `context`.

    Example:
        ```python
        llm = RobustLLM()
        with llm.capture() as answers:
            index.as_query_engine(llm=llm).query("What is the capital of France?")
        answers[-1].verdict
        ```
    """

    core: robust_rag.RobustLLM
    """Holds the model and its settings, and does the work."""

    def __init__(self, *args: Any, core: robust_rag.RobustLLM | None = None, **kwargs: Any) -> None:
        own = {name: kwargs.pop(name) for name in type(self).model_fields if name in kwargs}
        if core is None:
            core = robust_rag.RobustLLM(*args, **kwargs)
        elif args or kwargs:
            given = ", ".join(kwargs) or "model"
            raise InputError(f"Got both core= and {given}; a shared core has its own settings.")
        own["core"] = core
        super().__init__(**own)

    @classmethod
    def class_name(cls) -> str:
        return "RobustLLM"

    @property
    def metadata(self) -> LLMMetadata:
        """The limits that LlamaIndex packs prompts to. Reading them loads the model."""
        window = self.core.context_window
        reply = min(self.core.settings.max_tokens, window // 2)
        return LLMMetadata(
            context_window=int((window - reply) * _PROMPT_SHARE) + reply,
            num_output=reply,
            is_chat_model=True,
            model_name=self.core.model_name,
        )

    def capture(self) -> AbstractContextManager[list[Answer]]:
        """Collect this caller's `Answer`s, through any engine. Read a stream inside the block."""
        return self.core.capture()

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        answer = self.core.chat(**_request(messages, kwargs))
        return _chat_response(answer.text, **_metadata(answer))

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        answer = await self.core.achat(**_request(messages, kwargs))
        return _chat_response(answer.text, **_metadata(answer))

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return _responses(self.core.stream(**_request(messages, kwargs)), _chat_response)

    @llm_chat_callback()
    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        return _aresponses(self.core.astream(**_request(messages, kwargs)), _chat_response)

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        answer = self.core.chat(**_request(prompt, kwargs))
        return CompletionResponse(text=answer.text, **_metadata(answer))

    @llm_completion_callback()
    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        answer = await self.core.achat(**_request(prompt, kwargs))
        return CompletionResponse(text=answer.text, **_metadata(answer))

    @llm_completion_callback()
    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        return _responses(self.core.stream(**_request(prompt, kwargs)), CompletionResponse)

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        return _aresponses(self.core.astream(**_request(prompt, kwargs)), CompletionResponse)

    def _get_messages(self, prompt: BasePromptTemplate, **prompt_args: Any) -> list[ChatMessage]:
        messages = super()._get_messages(prompt, **prompt_args)
        match prompt_args.get("context_str"):
            # `SimpleSummarize` passes a list of one string, which a template prints by repr.
            case [str(text)] as listed if any(str(listed) in (m.content or "") for m in messages):
                return self._get_messages(prompt, **prompt_args | {"context_str": text})
        fields = request_fields(prompt, prompt_args, messages)
        parsed = prompt.output_parser is not None or self.output_parser is not None
        return _Rendered(messages, structured=parsed, **fields)

    def _extend_messages(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        # Structured programs render their own prompt and call this instead of `_get_messages`.
        return _Rendered(super()._extend_messages(messages), structured=True)

    def to_payload(self) -> dict[str, Any]:
        """What callbacks are told of the model. Unlike `metadata`, it loads nothing."""
        return {"class_name": self.class_name(), "model_name": self.core.model_name}

    @field_serializer("core")
    def _identify(self, core: robust_rag.RobustLLM) -> dict[str, Any]:
        """The ingestion cache builds its key from `to_dict()`."""
        return core.identity()

    def __getstate__(self) -> dict[str, Any]:
        # LlamaIndex's version deletes whatever it cannot pickle from the live object.
        return BaseModel.__getstate__(self)


def _request(prompt: str | Sequence[ChatMessage], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of the core's `chat` and `stream` for one LlamaIndex call."""
    request = (prompt.fields if isinstance(prompt, _Rendered) else {}) | kwargs
    request["messages"] = prompt if isinstance(prompt, str) else [_message(m) for m in prompt]
    if isinstance(context := request.get("context"), list | tuple):
        request["context"] = [_passage(item) for item in context]
    else:
        request["context"] = _passage(context)
    return request


def _passage(item: Any) -> Any:
    """A node as a `Passage`. Anything else is for the core to take or refuse."""
    if not isinstance(item, BaseNode | NodeWithScore):
        return item
    sources = (str(item.metadata[key]) for key in _SOURCE_KEYS if item.metadata.get(key))
    node = item.node if isinstance(item, NodeWithScore) else item
    return Passage(node.get_content(MetadataMode.NONE), next(sources, None))


def _message(message: ChatMessage) -> Message:
    for block in message.blocks:
        if isinstance(block, ImageBlock | AudioBlock | VideoBlock | DocumentBlock):
            kind = block.block_type
            raise InputError(f"The model reads text only; a message has a {kind!r} block.")
    role = message.role.value
    return Message(role=_ROLES.get(role, role), content=message.content or "")


def _metadata(answer: Answer | None) -> dict[str, Any]:
    if answer is None:
        return {}
    fields = answer.to_dict()
    # Token counters look in `raw`.
    return {"additional_kwargs": {"robust_rag": fields}, "raw": {"usage": fields["usage"]}}


def _chat_response(text: str, **fields: Any) -> ChatResponse:
    return ChatResponse(message=ChatMessage(role="assistant", content=text), **fields)


def _responses(
    chunks: Generator[Chunk, None, None], build: Callable[..., Response]
) -> Generator[Response, None, None]:
    text = ""
    with closing(chunks):
        for chunk in chunks:
            text += chunk.text
            yield build(text=text, delta=chunk.text, **_metadata(chunk.answer))


async def _aresponses(
    chunks: AsyncGenerator[Chunk, None], build: Callable[..., Response]
) -> AsyncGenerator[Response, None]:
    text = ""
    async with aclosing(chunks):
        async for chunk in chunks:
            text += chunk.text
            yield build(text=text, delta=chunk.text, **_metadata(chunk.answer))
