"""The LangChain chat model: LangChain's types in, the core's `Answer` out as a message."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing, closing
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel, LangSmithParams
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field

import robust_rag
from robust_rag.answer import Answer, Chunk, Message, Passage
from robust_rag.errors import InputError

_MEDIA_BLOCKS = {"image", "audio", "video", "file"}


class RobustLLM(BaseChatModel):
    """A local chat model that checks retrieved text against what it knows.

    It takes the arguments of `robust_rag.RobustLLM`, or `core=` to share one, beside
    LangChain's own (`cache`, `callbacks`, `tags` and so on). A call takes the fields of
    `robust_rag.request.Request`, with `Document`s allowed in `context`.

    Example:
        ```python
        reply = RobustLLM().invoke("What is the capital of France?", context=documents)
        reply.response_metadata["robust_rag"]["verdict"]
        ```
    """

    core: robust_rag.RobustLLM = Field(exclude=True)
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

    def capture(self) -> AbstractContextManager[list[Answer]]:
        """Collect this caller's `Answer`s, through any chain. Read a stream inside the block."""
        return self.core.capture()

    def get_token_ids(self, text: str) -> list[int]:
        """Tokenize with the model's own tokenizer."""
        return (self.custom_get_token_ids or self.core.token_ids)(text)

    def get_num_tokens_from_messages(
        self, messages: list[BaseMessage], tools: Sequence[Any] | None = None
    ) -> int:
        """Count a prompt's tokens, chat template included. Tools are never sent, so add none."""
        return self.core.count_tokens([_message(m) for m in messages])

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return self._result(self.core.chat(**_request(messages, stop, kwargs)))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return self._result(await self.core.achat(**_request(messages, stop, kwargs)))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        with closing(self.core.stream(**_request(messages, stop, kwargs))) as chunks:
            yield from map(self._chunk, chunks)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with aclosing(self.core.astream(**_request(messages, stop, kwargs))) as chunks:
            async for chunk in chunks:
                yield self._chunk(chunk)

    def _result(self, answer: Answer) -> ChatResult:
        message = AIMessage(answer.text, **self._metadata(answer))
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _chunk(self, chunk: Chunk) -> ChatGenerationChunk:
        if chunk.answer is None:
            return ChatGenerationChunk(message=AIMessageChunk(content=chunk.text))
        metadata = self._metadata(chunk.answer)
        last = AIMessageChunk(content=chunk.text, chunk_position="last", **metadata)
        return ChatGenerationChunk(message=last)

    def _metadata(self, answer: Answer) -> dict[str, Any]:
        usage = answer.usage
        return {
            "response_metadata": {
                "model_name": self.core.model_name,
                "finish_reason": answer.finish_reason,
                "robust_rag": answer.to_dict(),
            },
            "usage_metadata": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
            },
        }

    @property
    def _llm_type(self) -> str:
        return "robust-rag"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        """LangChain builds its cache key from these."""
        return self.core.identity()

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        settings = self.core.settings
        defaults = {
            "model": self.core.model_name,
            "temperature": settings.temperature,
            "max_tokens": settings.max_tokens,
        }
        params = super()._get_ls_params(stop, **defaults | kwargs)
        params["ls_provider"] = "robust_rag"
        return params


def _request(
    messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The arguments of the core's `chat` and `stream` for one LangChain call."""
    request = {**kwargs, "messages": [_message(m) for m in messages], "stop": stop}
    request.pop("stream", None)  # LangChain has acted on this switch, yet passes it on
    if isinstance(context := kwargs.get("context"), list | tuple):
        request["context"] = [_passage(item) for item in context]
    else:
        request["context"] = _passage(context)
    return request


def _passage(item: Any) -> Any:
    """A `Document` as a `Passage`. Anything else is for the core to take or refuse."""
    if not isinstance(item, Document):
        return item
    source = item.metadata.get("source")
    return Passage(item.page_content, None if source is None else str(source))


def _message(message: BaseMessage) -> Message:
    texts = []
    for block in message.content_blocks:
        if block["type"] == "text" or (block["type"] == "text-plain" and "text" in block):
            texts.append(block["text"])
        elif block["type"] in _MEDIA_BLOCKS or block["type"] == "text-plain":
            raise InputError(f"The model reads text only; a message has a {block['type']!r} block.")
    return Message(role=_role(message), content="\n".join(texts))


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
