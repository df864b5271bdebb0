"""The LangChain chat model: LangChain's types in, the core's `Answer` out as a message."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing, closing
from operator import itemgetter
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableMap, RunnablePassthrough
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import Field, SecretStr

import robust_rag
from langchain_robust_rag.generator import ChatModelGenerator
from langchain_robust_rag.messages import piece, reply, request, turns
from robust_rag.answer import Answer, Chunk
from robust_rag.errors import InputError
from robust_rag.generators.wrapped.call import Call
from robust_rag.settings import DEFAULT_MODEL

_CONNECTION = ("api_key", "max_retries")
_MEDIA = ("image_", "audio_", "video_", "pdf_")


class RobustLLM(BaseChatModel):
    """A chat model that checks retrieved text against what it knows.

    It takes the arguments of `robust_rag.RobustLLM`, or `core=` to share one, beside
    LangChain's own (`cache`, `callbacks`, `tags` and so on). The model may also be any LangChain
    chat model, which is then wrapped. A call takes the fields of `robust_rag.request.Request`,
    with `Document`s allowed in `context`; other options go to a wrapped model.

    Example:
        ```python
        reply = RobustLLM().invoke("What is the capital of France?", context=documents)
        reply.response_metadata["robust_rag"]["verdict"]
        ```
    """

    core: robust_rag.RobustLLM = Field(exclude=True)
    """Holds the model and its settings, and does the work."""
    streaming: bool = False
    """Whether `invoke` too sends each token to the callbacks."""
    max_retries: int | None = None
    api_key: SecretStr | None = Field(default=None, exclude=True)
    """LangChain gives every chat model these two. They are used with `base_url` alone."""

    def __init__(self, *args: Any, core: robust_rag.RobustLLM | None = None, **kwargs: Any) -> None:
        own = {name: kwargs.pop(name) for name in type(self).model_fields if name in kwargs}
        if core is None:
            connection = {name: own[name] for name in _CONNECTION if own.get(name) is not None}
            core = _new_core(*args, connection=connection, **kwargs)
        elif args or kwargs:
            given = ", ".join(kwargs) or "model"
            raise InputError(f"Got both core= and {given}; a shared core has its own settings.")
        own["core"] = core
        own.setdefault("profile", _profile(core))
        super().__init__(**own)

    def load(self) -> Self:
        """Fetch and load every model now, and not at first use."""
        self.core.load()
        return self

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: dict[str, Any] | str | bool | None = None,
        strict: bool | None = None,
        parallel_tool_calls: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Let the model call tools. The local engine calls one at a time, with arguments that fit.

        The results of those named in `retriever_tools`, here or in the constructor, are checked.
        """
        match tool_choice:
            case {"function": {"name": name}} | {"name": name}:
                tool_choice = name
            case True | "any":
                tool_choice = "required"
        offered = [convert_to_openai_tool(tool) for tool in tools]
        options = {"strict": strict, "parallel_tool_calls": parallel_tool_calls}
        kwargs |= {name: value for name, value in options.items() if value is not None}
        return self.bind(tools=offered, tool_choice=tool_choice or "auto", **kwargs)

    def with_structured_output(
        self,
        schema: dict[str, Any] | type | None = None,
        *,
        include_raw: bool = False,
        method: str | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Hold the reply to a schema in the model's own way. `method` is for a wrapped model.

        The verdict is in the raw message's metadata, and in `capture()`.
        """
        wanted = {"type": "object"} if schema is None else convert_to_json_schema(schema)
        traced = {"kwargs": {"method": method or "json_schema"}, "schema": wanted}
        kwargs |= {"structured_method": method} if method else {}
        model = self.bind(schema=wanted, ls_structured_output_format=traced, **kwargs)
        parser: JsonOutputParser = JsonOutputParser()
        if isinstance(schema, type) and is_basemodel_subclass(schema):
            parser = PydanticOutputParser(pydantic_object=schema)
        if not include_raw:
            return model | parser
        parsed = RunnablePassthrough.assign(
            parsed=itemgetter("raw") | parser, parsing_error=lambda _: None
        )
        failed = RunnablePassthrough.assign(parsed=lambda _: None)
        return RunnableMap(raw=model) | parsed.with_fallbacks(
            [failed], exception_key="parsing_error"
        )

    def capture(self) -> AbstractContextManager[list[Answer]]:
        """Collect this caller's `Answer`s, through any chain. Read a stream inside the block."""
        return self.core.capture()

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Let the calls in the block reuse the work of other calls in the scope of this name."""
        return self.core.scope(name)

    def get_token_ids(self, text: str) -> list[int]:
        """Tokenize with the tokenizer of a model in this process."""
        return (self.custom_get_token_ids or self.core.token_ids)(text)

    def get_num_tokens(self, text: str) -> int:
        """For a server's model or a wrapped one, this is an estimate that errs high."""
        if self.custom_get_token_ids:
            return len(self.custom_get_token_ids(text))
        return self.core.count_text(text)

    def get_num_tokens_from_messages(
        self, messages: list[BaseMessage], tools: Sequence[Any] | None = None
    ) -> int:
        """Count a prompt's tokens, chat template included."""
        offered = [convert_to_openai_tool(tool) for tool in tools or ()]
        return self.core.count_tokens(turns(messages), tools=offered)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        call = self._call(messages, stop, kwargs)
        return self._result(call.chat(), call)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        call = self._call(messages, stop, kwargs)
        return self._result(await call.achat(), call)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        call = self._call(messages, stop, kwargs)
        with closing(call.stream()) as chunks:
            for chunk in chunks:
                yield self._chunk(chunk, call)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        call = self._call(messages, stop, kwargs)
        async with aclosing(call.astream()) as chunks:
            async for chunk in chunks:
                yield self._chunk(chunk, call)

    def _call(
        self, messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]
    ) -> Call:
        if isinstance(wrapped := self.core.settings.model, ChatModelGenerator):
            kwargs = {"tools": wrapped.bound_tools, **kwargs}
        return Call(self.core, request(messages, stop, kwargs))

    def _result(self, answer: Answer, call: Call) -> ChatResult:
        message = reply(answer, call, self.core.model_name)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _chunk(self, chunk: Chunk, call: Call) -> ChatGenerationChunk:
        return ChatGenerationChunk(message=piece(chunk, call, self.core.model_name))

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


def _new_core(
    model: Any = DEFAULT_MODEL, *, connection: dict[str, Any], **kwargs: Any
) -> robust_rag.RobustLLM:
    if isinstance(model, Runnable):
        generator = ChatModelGenerator(model, kwargs.get("thinking"))
        return robust_rag.RobustLLM(**generator.core_arguments(kwargs | connection))
    if kwargs.get("base_url") is not None:
        kwargs |= connection
    return robust_rag.RobustLLM(model, **kwargs)


def _profile(core: robust_rag.RobustLLM) -> dict[str, Any]:
    """With `structured_output`, `create_agent` asks for a schema's reply, and not for a call."""
    wrapped = core.settings.model
    if not isinstance(wrapped, ChatModelGenerator):
        return {"tool_calling": True, "structured_output": True}
    profile = {"structured_output": not wrapped.calls_tools, **wrapped.profile}
    profile |= {name: False for name in profile if name.startswith(_MEDIA)}
    window = {"max_input_tokens": wrapped.window} if wrapped.window else {}
    return profile | window | {"tool_calling": True}
