"""A LlamaIndex evaluator that checks each claim of a response against its sources."""

import asyncio
from collections.abc import Sequence
from typing import Any

from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.response.schema import (
    AsyncStreamingResponse,
    PydanticResponse,
    StreamingResponse,
)
from llama_index.core.evaluation import BaseEvaluator, EvaluationResult
from llama_index.core.prompts.mixin import PromptDictType
from llama_index.llms.robust_rag.nodes import piece_of

from robust_rag import Answer, Checker, ClaimStatus, Passage, Verdict
from robust_rag.errors import InputError

Contexts = Sequence[str | Passage]


class RobustEvaluationResult(EvaluationResult):
    robust_rag: dict[str, Any]
    """`Answer.to_dict()`, with the verdict, the claims and their citations."""


class RobustEvaluator(BaseEvaluator):
    """Passes a response only if its verdict is `accepted`. It calls no language model.

    Args:
        checker: By default, `Checker()`.

    Example:
        ```python
        result = RobustEvaluator().evaluate_response(question, engine.query(question))
        result.passing, result.feedback, result.robust_rag["claims"]
        ```
    """

    def __init__(self, checker: Checker | None = None) -> None:
        self.checker = checker or Checker()

    def evaluate(
        self,
        query: str | None = None,
        response: str | None = None,
        contexts: Contexts | None = None,
        **kwargs: Any,
    ) -> RobustEvaluationResult:
        """`kwargs` are ignored, since `BatchEvalRunner` may give all evaluators the same ones."""
        # The base class's `asyncio_run` would report any error of ours as "nested async".
        return _result(query, self.checker.check(*_case(query, contexts, response)))

    async def aevaluate(
        self,
        query: str | None = None,
        response: str | None = None,
        contexts: Contexts | None = None,
        **kwargs: Any,
    ) -> RobustEvaluationResult:
        return _result(query, await self.checker.acheck(*_case(query, contexts, response)))

    def evaluate_response(
        self, query: str | None = None, response: Any = None, **kwargs: Any
    ) -> RobustEvaluationResult:
        """A node keeps its source and the metadata that the model saw. A stream is read out."""
        if isinstance(response, AsyncStreamingResponse):
            response = asyncio_run(response.get_response())
        return self.evaluate(query, *_reply_and_passages(response))

    async def aevaluate_response(
        self, query: str | None = None, response: Any = None, **kwargs: Any
    ) -> RobustEvaluationResult:
        if isinstance(response, AsyncStreamingResponse):
            response = await response.get_response()
        return await self.aevaluate(query, *await asyncio.to_thread(_reply_and_passages, response))

    def _get_prompts(self) -> PromptDictType:
        return {}

    def _update_prompts(self, prompts_dict: PromptDictType) -> None:
        """It has no prompts."""


def _case(
    query: str | None, contexts: Contexts | None, response: str | None
) -> tuple[str, Contexts, str]:
    if query is None or response is None or contexts is None:
        raise InputError("Give a query, a response and its contexts, which may be empty.")
    return query, contexts, response


def _reply_and_passages(response: Any) -> tuple[str, list[Passage]]:
    if not hasattr(response, "source_nodes"):
        raise InputError("The response has no source_nodes; give a string to `evaluate`.")
    if isinstance(response, StreamingResponse | PydanticResponse):
        response = response.get_response()
    sources = enumerate(response.source_nodes)
    passages = [piece_of(place, source.node).passage for place, source in sources]
    return response.response or "", passages


def _result(query: str | None, answer: Answer) -> RobustEvaluationResult:
    passing = answer.verdict is Verdict.ACCEPTED
    faults = (claim for claim in answer.claims if claim.status is not ClaimStatus.SUPPORTED)
    fault_lines = [f"- {claim.status}: {claim.text}" for claim in faults]
    return RobustEvaluationResult(
        query=query,
        response=answer.text,
        contexts=[passage.text for passage in answer.passages],
        passing=passing,
        score=float(passing),
        feedback="\n".join([f"{answer.verdict}: {answer.reason}", *fault_lines]),
        robust_rag=answer.to_dict(),
    )
