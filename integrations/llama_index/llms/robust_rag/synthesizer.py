"""A response synthesizer that hands nodes over one by one, and says how each stands."""

from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, closing
from typing import Any

from llama_index.core import Settings
from llama_index.core.base.llms.types import ChatResponse
from llama_index.core.base.response.schema import RESPONSE_TYPE
from llama_index.core.callbacks import CallbackManager
from llama_index.core.prompts import BasePromptTemplate, PromptTemplate
from llama_index.core.prompts.mixin import PromptDictType
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryType, TextNode
from llama_index.core.types import RESPONSE_TEXT_TYPE
from llama_index.llms.robust_rag import fitting
from llama_index.llms.robust_rag.base import RobustLLM
from llama_index.llms.robust_rag.messages import KEY, Rendered
from llama_index.llms.robust_rag.nodes import Query
from pydantic import BaseModel

from robust_rag.errors import InputError

_TEMPLATE = "Context:\n{context_str}\n\nQuestion: {query_str}"


class RobustSynthesizer(BaseSynthesizer):
    """Gives a query one verdict over all of its nodes, at `response.metadata["robust_rag"]`.

    That is `Answer.to_dict()`, whose `passages` has an entry for each node in turn, with its
    `node_id` and `stance`. A streamed response has it once the stream has been read.

    Example:
        ```python
        engine = index.as_query_engine(llm=llm, response_synthesizer=RobustSynthesizer(llm))
        engine.query("Who wrote Hamlet?").metadata["robust_rag"]["verdict"]
        ```
    """

    _llm: RobustLLM

    def __init__(
        self,
        llm: RobustLLM | None = None,
        *,
        text_qa_template: BasePromptTemplate | None = None,
        output_cls: type[BaseModel] | None = None,
        streaming: bool = False,
        callback_manager: CallbackManager | None = None,
    ) -> None:
        if not isinstance(chosen := llm or Settings.llm, RobustLLM):
            raise InputError(
                f"The LLM is a {type(chosen).__module__}.{type(chosen).__name__}; "
                "RobustSynthesizer needs llama_index.llms.robust_rag.RobustLLM."
            )
        if streaming and output_cls:
            raise InputError("RobustSynthesizer takes streaming or output_cls, but not both.")
        super().__init__(chosen, callback_manager, streaming=streaming, output_cls=output_cls)
        self._template = text_qa_template or PromptTemplate(_TEMPLATE)

    def synthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> RESPONSE_TYPE:
        own = Query([found.node for found in nodes])
        options = response_kwargs | {KEY: own}
        return own.reported(super().synthesize(query, nodes, additional_source_nodes, **options))

    async def asynthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> RESPONSE_TYPE:
        own = Query([found.node for found in nodes])
        options = response_kwargs | {KEY: own}
        return own.reported(
            await super().asynthesize(query, nodes, additional_source_nodes, **options)
        )

    def get_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> RESPONSE_TEXT_TYPE:
        query, plan = self._planned(query_str, text_chunks, response_kwargs)
        prompt = fitting.run(self._llm.core, plan, {})
        if not self._streaming:
            return self._whole(query, self._llm.chat(prompt, **self._format()))

        def pieces() -> Generator[str, None, None]:
            with closing(self._llm.stream_chat(prompt)) as responses:
                for response in responses:
                    query.note(response)
                    yield response.delta or ""

        return pieces()

    async def aget_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> RESPONSE_TEXT_TYPE:
        query, plan = self._planned(query_str, text_chunks, response_kwargs)
        prompt = await fitting.arun(self._llm.core, plan, {})
        if not self._streaming:
            return self._whole(query, await self._llm.achat(prompt, **self._format()))

        async def pieces() -> AsyncGenerator[str, None]:
            async with aclosing(await self._llm.astream_chat(prompt)) as responses:
                async for response in responses:
                    query.note(response)
                    yield response.delta or ""

        return pieces()

    def _planned(
        self, question: str, texts: Sequence[str], variables: dict[str, Any]
    ) -> tuple[Query, fitting.Plan]:
        query = variables.pop(KEY, None) or Query([TextNode(text=text) for text in texts])

        def render(context: str) -> Rendered:
            own = variables | {"context_str": context, "query_str": question}
            return self._llm.render(self._template, own)

        return query, query.plan(self._llm.core, render)

    def _format(self) -> dict[str, Any]:
        return {"schema": self._output_cls.model_json_schema()} if self._output_cls else {}

    def _whole(self, query: Query, response: ChatResponse) -> RESPONSE_TEXT_TYPE:
        query.note(response)
        text = response.message.content or ""
        return self._output_cls.model_validate_json(text) if self._output_cls else text

    def _get_prompts(self) -> PromptDictType:
        return {"text_qa_template": self._template}

    def _update_prompts(self, prompts: PromptDictType) -> None:
        self._template = prompts.get("text_qa_template", self._template)
