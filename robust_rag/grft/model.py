"""Grft weights at work on the local generator: the draft, the gate, and the edited reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from robust_rag.adapters.store import Adapter
from robust_rag.answer import Message
from robust_rag.check.evidence import Draft, Memory
from robust_rag.check.short_answers import short_answer_in
from robust_rag.engine.programs import Program
from robust_rag.generators import Completion, Session
from robust_rag.generators.local import LocalSession, completion_of
from robust_rag.grft import gate, markers, memory
from robust_rag.grft.drafting import Trace, first_edited, trace
from robust_rag.prompts import ParsedPrompt


@dataclass(frozen=True)
class GatedDraft:
    answer: str | None
    tokens: list[int]
    """The prompt and the draft."""
    gate: float
    memory: Memory | None
    """The closed-book answer, if the gate reads it."""

    @property
    def gate_is_open(self) -> bool:
        return self.gate >= 0.5


class GrftModel:
    def __init__(self, adapter: Adapter) -> None:
        self._inputs = adapter.config.calibration
        gate.require_computed(self._inputs)
        self.adapter = adapter

    async def draft(
        self, session: Session, messages: Sequence[Message], parsed: ParsedPrompt
    ) -> Draft:
        """For the judge, which asks memory in its own way. A gate that reads memory is left out."""
        traced = await self.trace(session, messages, parsed)
        return Draft(
            short_answer_in(traced.completion),
            min(traced.completion.logprobs),
            traced.features.numpy(),
            None if gate.reads_memory(self._inputs) else self._gate(traced, {}),
        )

    async def gated_draft(
        self, session: Session, messages: Sequence[Message], parsed: ParsedPrompt
    ) -> GatedDraft:
        """For the paper's methods. The draft and the closed-book pass share their steps."""
        question = parsed.bare_question
        tracing = session.spawn(self.trace(session, messages, parsed))
        recalled = None
        if gate.reads_memory(self._inputs):
            recalled = await memory.recall(session, question)
        traced = await tracing
        answer = short_answer_in(traced.completion)
        scalars = memory.scalars(recalled, answer, question, parsed.context) if recalled else {}
        return GatedDraft(answer, traced.tokens, self._gate(traced, scalars), recalled)

    async def trace(
        self, session: Session, messages: Sequence[Message], parsed: ParsedPrompt
    ) -> Trace:
        assert isinstance(session, LocalSession)
        generator, layer = session.generator, self.adapter.config.layer
        question, context = parsed.bare_question, parsed.context
        traced = await session.run(
            trace(generator, layer, messages, question, context, session.scope)
        )
        session.context = traced.cache
        session.completions.append(traced.completion)
        return traced

    async def edited_reply(self, session: Session, draft: GatedDraft) -> markers.StatedVerdict:
        """What the model says after its draft, with the edit applied."""
        assert isinstance(session, LocalSession)
        first = first_edited(draft.tokens, self.adapter.config.positions)

        def program() -> Program[Completion]:
            sequence = session.generator.model.sequence(
                draft.tokens,
                markers.MAX_TOKENS,
                after=session.context.fork(first),
                hooks={self.adapter.config.layer: self.adapter.grft.hook(first)},
                stop=["\n"],
            )
            yield [sequence]
            return completion_of(sequence)

        session.completions.append(completion := await session.run(program()))
        return markers.parse(completion.text)

    def _gate(self, traced: Trace, recalled: Mapping[str, float]) -> float:
        features = gate.vector(self._inputs, traced.features, traced.prompt_state, recalled)
        return float(self.adapter.grft.gate_logit(features).sigmoid())
