"""What a LlamaIndex template and its variables say about the question and the context."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.indices.document_summary.base import DEFAULT_SUMMARY_QUERY
from llama_index.core.prompts import BasePromptTemplate, PromptType
from llama_index.llms.robust_rag.retrieved import passages_in

# `tree_summarize` answers its query under SUMMARY, and the chat engines under CUSTOM.
_ANSWERING = {PromptType.QUESTION_ANSWER, PromptType.REFINE, PromptType.SUMMARY, PromptType.CUSTOM}
_QUESTIONS = {"query_str", "query", "question"}


def request_fields(
    prompt: BasePromptTemplate, prompt_args: Mapping[str, Any], messages: Sequence[ChatMessage]
) -> dict[str, Any]:
    """The `Request` fields for a rendered template. With none, the core reads the text."""
    variables = {**prompt.kwargs, **prompt_args}
    if task := _other_task(prompt, variables):
        return {"unchecked": f"the prompt is {task}"}

    def shown(name: str) -> str | None:
        """A variable, unless the template left it out or rewrote it."""
        value = variables.get(name)
        if isinstance(value, str) and any(value in (m.content or "") for m in messages):
            return value
        return None

    question, context = shown("query_str"), shown("context_msg") or shown("context_str")
    if question is None or context is None:
        return {}
    fields = {"question": question, "existing_answer": variables.get("existing_answer")}
    if passages := passages_in(context, question):
        return fields | {"context": passages, "context_text": context}
    return fields | {"context": context}


def folds(prompt: BasePromptTemplate, prompt_args: Mapping[str, Any]) -> bool:
    """Whether replies over pieces of the context can stand in for it, as a "YES" cannot."""
    variables = {**prompt.kwargs, **prompt_args}
    asks = bool(variables.keys() & _QUESTIONS) and not _other_task(prompt, variables)
    return asks or variables.get("query_str") == DEFAULT_SUMMARY_QUERY


def _other_task(prompt: BasePromptTemplate, variables: Mapping[str, Any]) -> str | None:
    """What the prompt is for, where that is known not to be a question over context."""
    kind = prompt.metadata.get("prompt_type")
    if kind in list(PromptType) and kind not in _ANSWERING:
        return f"LlamaIndex's {PromptType(kind).value} template"
    if variables.keys() == {"question", "chat_history"}:
        return "a request to rewrite a question"
    if "context_str" in variables and not variables.keys() & _QUESTIONS:
        return "a task over a text, with no query"
    if variables.get("query_str") == DEFAULT_SUMMARY_QUERY:
        return "a request for a summary"
    return _lookalikes().get(prompt.get_template())


@cache
def _lookalikes() -> dict[str, str]:
    """LlamaIndex's templates that use a query engine's variables and type for another task."""
    # These modules are slow to import, and `llama_index.core` does not load them all.
    from llama_index.core.evaluation import (
        context_relevancy,
        dataset_generation,
        faithfulness,
        relevancy,
    )
    from llama_index.core.indices.query.query_transform import prompts as transform
    from llama_index.core.postprocessor import node, pii

    evaluations = [*faithfulness.TEMPLATES_CATALOG.values()]
    for module in (context_relevancy, faithfulness, relevancy):
        evaluations += [module.DEFAULT_EVAL_TEMPLATE, module.DEFAULT_REFINE_TEMPLATE]
    return {
        **{template.get_template(): "an evaluation" for template in evaluations},
        dataset_generation.DEFAULT_QUESTION_GENERATION_PROMPT: "a request for questions",
        transform.DEFAULT_STEP_DECOMPOSE_QUERY_TRANSFORM_TMPL: "a request to rewrite a question",
        node.DEFAULT_INFER_PREV_NEXT_TMPL: "a choice of nodes",
        node.DEFAULT_REFINE_INFER_PREV_NEXT_TMPL: "a choice of nodes",
        pii.DEFAULT_PII_TMPL: "a request to mask personal data",
    }
