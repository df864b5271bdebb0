"""The nodes behind a query engine's context, which reaches an LLM as one string.

Their metadata is the caller's, while a line such as "date: 2099-01-01" in the string could be any
passage's own. LlamaIndex's instrumentation shows us the nodes that a synthesizer was given.
"""

import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.response_synthesizers import Refine
from llama_index.core.schema import MetadataMode, NodeWithScore
from llama_index.llms.robust_rag.nodes import piece_of

from robust_rag import Passage
from robust_rag.limits import MAX_PASSAGES
from robust_rag.prompts.passages import split_context

_KEPT = 4


@dataclass(frozen=True)
class _Synthesis:
    span: str
    question: str
    """The very string that its prompts are given. Another caller's is another object."""
    nodes: Sequence[NodeWithScore]
    synthesizer: object


_latest: ContextVar[tuple[_Synthesis, ...]] = ContextVar("robust_rag_syntheses", default=())


class _Syntheses(NullSpanHandler):
    """Keeps the nodes of this thread's or task's syntheses. A stream's outlive their span, since
    the LLM is called only once the stream is read."""

    def span_enter(
        self, id_: str, bound_args: inspect.BoundArguments, instance: Any = None, *_: Any, **__: Any
    ) -> None:
        query, nodes = map(bound_args.arguments.get, ("query", "nodes"))
        if isinstance(nodes, list):
            own = _Synthesis(id_, str(getattr(query, "query_str", query)), nodes, instance)
            _latest.set((own, *_latest.get())[:_KEPT])

    def span_exit(self, id_: str, *_: Any, result: Any = None, **__: Any) -> None:
        if not isinstance(result, StreamingResponse | AsyncStreamingResponse):
            _latest.set(tuple(own for own in _latest.get() if own.span != id_))

    def span_drop(self, id_: str, *_: Any, **__: Any) -> None:
        self.span_exit(id_)


get_dispatcher("llama_index.core.response_synthesizers.base").add_span_handler(_Syntheses())


def first_template(question: str) -> BasePromptTemplate | None:
    """The template that a refining synthesizer has for its first chunk."""
    synthesis = _synthesis_of(question)
    if synthesis and isinstance(synthesis.synthesizer, Refine):
        # The public `get_prompts` makes a deep copy, which fails on many an output parser.
        return synthesis.synthesizer._get_prompts().get("text_qa_template")
    return None


def passages_in(context: str, question: str) -> list[Passage] | None:
    """The nodes that the context is made of, or the pieces of them. None if none is known."""
    synthesis = _synthesis_of(question)
    nodes = [found.node for found in synthesis.nodes] if synthesis else []
    if not 0 < len(nodes) <= MAX_PASSAGES:
        return None
    pieces = [piece_of(place, node) for place, node in enumerate(nodes)]
    left, whole = context, []
    for piece, node in zip(pieces, nodes, strict=True):
        if (shown := node.get_content(MetadataMode.LLM).strip()) and shown in left:
            left = left.replace(shown, "", 1)
            whole.append(piece.passage)
    if whole and not left.strip():
        return whole
    passages = [_with_trust(own, [p.passage for p in pieces]) for own in split_context(context)]
    is_telling = any(own.date or own.priority for own in passages)
    return passages if is_telling and len(passages) <= MAX_PASSAGES else None


def _synthesis_of(question: str) -> _Synthesis | None:
    return next((own for own in _latest.get() if own.question is question), None)


def _with_trust(part: Passage, passages: Sequence[Passage]) -> Passage:
    """A node that did not fit has been cut."""
    last_line = part.text.rpartition("\n")[2]
    holders = [own for own in passages if last_line in own.text]
    if len(holders) != 1:
        return part
    return Passage(
        part.text, part.source or holders[0].source, holders[0].date, holders[0].priority
    )
