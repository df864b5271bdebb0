"""The LlamaIndex LLM: LlamaIndex's types in, the core's `Answer` out as a response."""

from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, aclosing, closing
from functools import partial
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
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.program.utils import create_flexible_model
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.tools import BaseTool, ToolSelection
from llama_index.llms.robust_rag import fitting
from llama_index.llms.robust_rag.generator import LLMGenerator
from llama_index.llms.robust_rag.messages import (
    KEY,
    Rendered,
    aresponses,
    call_response,
    chat_response,
    completion,
    request,
    responses,
)
from llama_index.llms.robust_rag.retrieved import first_template
from llama_index.llms.robust_rag.templates import folds, request_fields
from llama_index.llms.robust_rag.tools import calls_in, choice, description
from pydantic import BaseModel, field_serializer
from pydantic_core import from_json

import robust_rag
from robust_rag.answer import Answer
from robust_rag.errors import InputError
from robust_rag.generators.wrapped.call import Call
from robust_rag.settings import DEFAULT_MODEL

Model = TypeVar("Model", bound=BaseModel)

# LlamaIndex packs prompts by tiktoken's count, and a small vocabulary needs more tokens for the
# same text. Only this share of the room is offered to it, so that `fitting` is seldom needed.
_PROMPT_SHARE = 0.5
_TEMPLATE_FIELDS = ("system_prompt", "output_parser")
_AS_CALL = "as_call_to"  # an argument of `chat`: the tool that a reply in JSON is a call to


class RobustLLM(FunctionCallingLLM):
    """An LLM that checks retrieved text against what it knows.

    It takes the arguments of `robust_rag.RobustLLM`, or `core=` to share one, beside
    LlamaIndex's own (`system_prompt`, `callback_manager` and so on). The model may also be any
    LlamaIndex LLM, which is then wrapped. `chat` and `complete` take the fields of
    `robust_rag.request.Request`, with nodes allowed in `context`. A wrapped LLM gets the rest.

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
            core = _new_core(*args, **kwargs)
        elif args or kwargs:
            given = ", ".join(kwargs) or "model"
            raise InputError(f"Got both core= and {given}; a shared core has its own settings.")
        own["core"] = core
        if isinstance(wrapped := core.settings.model, LLMGenerator):
            # An LLM applies these where it renders a template, which is now our work.
            own = {name: getattr(wrapped.model, name) for name in _TEMPLATE_FIELDS} | own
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
            is_function_calling_model=True,
            model_name=self.core.model_name,
        )

    def load(self) -> Self:
        """Fetch and load every model now, and not at first use."""
        self.core.load()
        return self

    def capture(self) -> AbstractContextManager[list[Answer]]:
        """Collect this caller's `Answer`s, through any engine. Read a stream inside the block."""
        return self.core.capture()

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Let the calls in the block reuse the work of other calls in the scope of this name."""
        return self.core.scope(name)

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        call = self._call(self._fitted(messages, kwargs), kwargs)
        answer = call.chat()
        return _builder(kwargs)(call, answer.text, answer)

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        call = self._call(await self._afitted(messages, kwargs), kwargs)
        answer = await call.achat()
        return _builder(kwargs)(call, answer.text, answer)

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return responses(self._call(self._fitted(messages, kwargs), kwargs), _builder(kwargs))

    @llm_chat_callback()
    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        call = self._call(await self._afitted(messages, kwargs), kwargs)
        return aresponses(call, _builder(kwargs))

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        call = self._call(prompt, kwargs)
        answer = call.chat()
        return completion(call, answer.text, answer)

    @llm_completion_callback()
    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        call = self._call(prompt, kwargs)
        answer = await call.achat()
        return completion(call, answer.text, answer)

    @llm_completion_callback()
    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        return responses(self._call(prompt, kwargs), completion)

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        return aresponses(self._call(prompt, kwargs), completion)

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        calls = calls_in(response.message)
        if error_on_no_tool_call and not calls:  # LlamaIndex's own LLMs raise this type
            raise ValueError("Expected at least one tool call, but got 0 tool calls.")
        return [
            ToolSelection(tool_id=c.id, tool_name=c.name, tool_kwargs=c.arguments) for c in calls
        ]

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        tool_choice: object = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        offered = list(map(description, tools))
        is_program = isinstance(chat_history, Rendered) and len(offered) == 1 and not user_msg
        if is_program and not allow_parallel_tool_calls:
            # A program's one tool is its output class. A reply is checked, and a call is not.
            wanted = {"schema": offered[0]["parameters"], _AS_CALL: offered[0]["name"]}
            return {"messages": chat_history, **wanted, **kwargs}
        asked = ChatMessage(user_msg) if isinstance(user_msg, str) else user_msg
        return {
            "messages": [*(chat_history or ()), *([asked] if asked else [])],
            "tools": offered,
            "tool_choice": choice(tool_choice, required=tool_required and bool(offered)),
            "parallel_tool_calls": allow_parallel_tool_calls,
            **kwargs,
        }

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
        messages, flexible = self.render(prompt, prompt_args), create_flexible_model(output_cls)
        with closing(self.stream_chat(messages, **_held(output_cls, llm_kwargs))) as stream:
            yield from (_so_far(response, output_cls, flexible) for response in stream)

    async def _structured_astream_call(
        self,
        output_cls: type[Model],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> AsyncGenerator[Any, None]:
        messages, flexible = self.render(prompt, prompt_args), create_flexible_model(output_cls)

        async def objects() -> AsyncGenerator[Any, None]:
            started = await self.astream_chat(messages, **_held(output_cls, llm_kwargs))
            async with aclosing(started) as stream:
                async for response in stream:
                    yield _so_far(response, output_cls, flexible)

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
        if rendered.fields.get("existing_answer") and "context_msg" in variables:
            rendered.as_first = self._as_a_first_step(prompt, prompt.kwargs | {**variables})
        name = "context_msg" if "context_msg" in variables else "context_str"
        if folds(prompt, variables) and isinstance(context := variables.get(name), str):
            rendered.context = context
            rendered.with_context = lambda other: self.render(prompt, {**variables, name: other})
        return rendered

    def _as_a_first_step(
        self, refining: BasePromptTemplate, variables: Mapping[str, Any]
    ) -> list[ChatMessage]:
        """A refine step's chunk in the template of a first chunk, or else no messages.

        A template that rewrites the chunk will not do, since screening could not cut it.
        """
        template, chunk = first_template(variables["query_str"]), variables["context_msg"]
        if template is None or template.output_parser is not refining.output_parser:
            return []
        messages = super()._get_messages(template, **{**variables, "context_str": chunk})
        return messages if any(chunk in (own.content or "") for own in messages) else []

    def _get_messages(self, prompt: BasePromptTemplate, **prompt_args: Any) -> list[ChatMessage]:
        return self.render(prompt, prompt_args)

    def _extend_messages(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        # Structured programs render their own prompt and call this instead of `_get_messages`.
        return Rendered(super()._extend_messages(messages), structured=True)

    def _fitted(
        self, messages: Sequence[ChatMessage], kwargs: dict[str, Any]
    ) -> Sequence[ChatMessage]:
        return fitting.run(self.core, fitting.fitted(self.core, messages), kwargs)

    async def _afitted(
        self, messages: Sequence[ChatMessage], kwargs: dict[str, Any]
    ) -> Sequence[ChatMessage]:
        return await fitting.arun(self.core, fitting.fitted(self.core, messages), kwargs)

    def _call(self, prompt: str | Sequence[ChatMessage], kwargs: dict[str, Any]) -> Call:
        own = {name: value for name, value in kwargs.items() if name != _AS_CALL}
        call = Call(self.core, request(prompt, own))
        call.handlers = self.callback_manager.handlers
        return call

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


def _new_core(model: Any = DEFAULT_MODEL, **kwargs: Any) -> robust_rag.RobustLLM:
    if isinstance(model, LLM):
        generator = LLMGenerator(model, kwargs.get("thinking"))
        return robust_rag.RobustLLM(**generator.core_arguments(kwargs))
    return robust_rag.RobustLLM(model, **kwargs)


def _builder(kwargs: Mapping[str, Any]) -> Callable[..., ChatResponse]:
    return partial(call_response, kwargs[_AS_CALL]) if _AS_CALL in kwargs else chat_response


def _held(output_cls: type[BaseModel], llm_kwargs: dict[str, Any] | None) -> dict[str, Any]:
    return (llm_kwargs or {}) | {"schema": output_cls.model_json_schema()}


def _so_far(response: ChatResponse, whole: type[BaseModel], flexible: type[BaseModel]) -> BaseModel:
    text = response.message.content or ""
    if KEY in response.additional_kwargs:
        return whole.model_validate_json(text)
    fields = from_json(text, allow_partial="trailing-strings")
    return flexible.model_validate(fields if isinstance(fields, dict) else {})
