"""The LlamaIndex LLM: LlamaIndex's types in, the core's `Answer` out as a response."""

from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, aclosing, closing
from typing import Any, Self, TypeVar

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    ChatResponseAsyncGen,
    ChatResponseGen,
    CompletionResponse,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
    LLMMetadata,
)
from llama_index.core.llms import LLM
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index.core.program.utils import create_flexible_model
from llama_index.core.prompts import BasePromptTemplate
from llama_index.llms.robust_rag import fitting
from llama_index.llms.robust_rag.messages import (
    KEY,
    Rendered,
    aresponses,
    chat_response,
    completion,
    request,
    responses,
)
from llama_index.llms.robust_rag.templates import folds, request_fields
from pydantic import BaseModel, field_serializer
from pydantic_core import from_json

import robust_rag
from robust_rag.answer import Answer
from robust_rag.errors import InputError

Model = TypeVar("Model", bound=BaseModel)

# LlamaIndex packs prompts by tiktoken's count, and a small vocabulary needs more tokens for the
# same text. Only this share of the room is offered to it, so that `fitting` is seldom needed.
_PROMPT_SHARE = 0.5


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
        window, reply = self.core.context_window, fitting.reply_room(self.core)
        return LLMMetadata(
            context_window=int((window - reply) * _PROMPT_SHARE) + reply,
            num_output=reply,
            is_chat_model=True,
            model_name=self.core.model_name,
        )

    def load(self) -> Self:
        """Fetch and load every model now, and not at first use."""
        self.core.load()
        return self

    def capture(self) -> AbstractContextManager[list[Answer]]:
        """Collect this caller's `Answer`s, through any engine. Read a stream inside the block."""
        return self.core.capture()

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        answer = self.core.chat(**self._fitted(messages, kwargs))
        return chat_response(answer.text, answer)

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        answer = await self.core.achat(**await self._afitted(messages, kwargs))
        return chat_response(answer.text, answer)

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return responses(self.core.stream(**self._fitted(messages, kwargs)), chat_response)

    @llm_chat_callback()
    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        chunks = self.core.astream(**await self._afitted(messages, kwargs))
        return aresponses(chunks, chat_response)

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        answer = self.core.chat(**request(prompt, kwargs))
        return completion(answer.text, answer)

    @llm_completion_callback()
    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        answer = await self.core.achat(**request(prompt, kwargs))
        return completion(answer.text, answer)

    @llm_completion_callback()
    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        return responses(self.core.stream(**request(prompt, kwargs)), completion)

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        return aresponses(self.core.astream(**request(prompt, kwargs)), completion)

    def structured_predict(
        self,
        output_cls: type[Model],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> Model:
        """The reply is held to the class's schema as it is written."""
        response = self.chat(self.render(prompt, prompt_args), **_held(output_cls, llm_kwargs))
        return output_cls.model_validate_json(response.message.content or "")

    async def astructured_predict(
        self,
        output_cls: type[Model],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> Model:
        messages = self.render(prompt, prompt_args)
        response = await self.achat(messages, **_held(output_cls, llm_kwargs))
        return output_cls.model_validate_json(response.message.content or "")

    def _structured_stream_call(
        self,
        output_cls: type[Model],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> Generator[Any, None, None]:
        messages, partial = self.render(prompt, prompt_args), create_flexible_model(output_cls)
        with closing(self.stream_chat(messages, **_held(output_cls, llm_kwargs))) as stream:
            yield from (_so_far(response, output_cls, partial) for response in stream)

    async def _structured_astream_call(
        self,
        output_cls: type[Model],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> AsyncGenerator[Any, None]:
        messages, partial = self.render(prompt, prompt_args), create_flexible_model(output_cls)

        async def objects() -> AsyncGenerator[Any, None]:
            started = await self.astream_chat(messages, **_held(output_cls, llm_kwargs))
            async with aclosing(started) as stream:
                async for response in stream:
                    yield _so_far(response, output_cls, partial)

        return objects()

    def render(self, prompt: BasePromptTemplate, variables: Mapping[str, Any]) -> Rendered:
        """A template's messages for `chat`, with what its variables say of them."""
        messages = super()._get_messages(prompt, **variables)
        match variables.get("context_str"):
            # `SimpleSummarize` passes a list of one string, which a template prints by repr.
            case [str(text)] as listed if any(str(listed) in (m.content or "") for m in messages):
                return self.render(prompt, {**variables, "context_str": text})
        parsed = prompt.output_parser is not None or self.output_parser is not None
        rendered = Rendered(
            messages, structured=parsed, **request_fields(prompt, variables, messages)
        )
        name = "context_msg" if "context_msg" in variables else "context_str"
        if folds(prompt, variables) and isinstance(context := variables.get(name), str):
            rendered.context = context
            rendered.with_context = lambda other: self.render(prompt, {**variables, name: other})
        return rendered

    def _get_messages(self, prompt: BasePromptTemplate, **prompt_args: Any) -> list[ChatMessage]:
        return self.render(prompt, prompt_args)

    def _extend_messages(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        # Structured programs render their own prompt and call this instead of `_get_messages`.
        return Rendered(super()._extend_messages(messages), structured=True)

    def _fitted(self, messages: Sequence[ChatMessage], kwargs: dict[str, Any]) -> dict[str, Any]:
        plan = fitting.fitted(self.core, messages)
        return request(fitting.run(self.core, plan, kwargs), kwargs)

    async def _afitted(
        self, messages: Sequence[ChatMessage], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        plan = fitting.fitted(self.core, messages)
        return request(await fitting.arun(self.core, plan, kwargs), kwargs)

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


def _held(output_cls: type[BaseModel], llm_kwargs: dict[str, Any] | None) -> dict[str, Any]:
    return (llm_kwargs or {}) | {"schema": output_cls.model_json_schema()}


def _so_far(response: ChatResponse, whole: type[BaseModel], partial: type[BaseModel]) -> BaseModel:
    text = response.message.content or ""
    if KEY in response.additional_kwargs:
        return whole.model_validate_json(text)
    fields = from_json(text, allow_partial="trailing-strings")
    return partial.model_validate(fields if isinstance(fields, dict) else {})
