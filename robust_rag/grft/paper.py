"""The Grft paper's two methods: where the gate opens, the edited model's word stands."""

from collections.abc import Sequence

from robust_rag.answer import Message, Verdict
from robust_rag.check.evidence import Memory
from robust_rag.check.matching import same
from robust_rag.check.scores import Scores
from robust_rag.check.short_answers import tidy
from robust_rag.check.verdict import AGREES, CONTRADICTS, NO_ANSWER, Finding
from robust_rag.generators import Session
from robust_rag.grft import memory
from robust_rag.grft.markers import StatedVerdict
from robust_rag.grft.model import GrftModel
from robust_rag.prompts import ParsedPrompt
from robust_rag.settings import Settings


class PaperCheck:
    """The methods "grft" and "grft-requery"."""

    def __init__(
        self,
        grft: GrftModel,
        session: Session,
        messages: Sequence[Message],
        parsed: ParsedPrompt,
        settings: Settings,
    ) -> None:
        self._grft = grft
        self._session = session
        self._messages = messages
        self._parsed = parsed
        self._requeries = settings.method == "grft-requery"
        self.scores: Scores | None = None
        self.gate: float | None = None

    async def conclude(self) -> Finding:
        question = self._parsed.bare_question
        draft = await self._grft.gated_draft(self._session, self._messages, self._parsed)
        self.gate = draft.gate
        if not draft.gate_is_open:
            return Finding(Verdict.ACCEPTED, "the gate found nothing amiss", draft.answer)
        stated = await self._grft.edited_reply(self._session, draft)
        requeried = None
        if self._requeries and stated.verdict is not Verdict.ACCEPTED:
            requeried = draft.memory or await memory.recall(self._session, question)
        return as_stated(stated, question, draft.answer, requeried)


def as_stated(
    stated: StatedVerdict, question: str, draft: str | None, requeried: Memory | None
) -> Finding:
    answer, reply = stated.memory_answer, f"{stated.memory_answer}."
    if requeried:
        answer, reply = requeried.answer or tidy(requeried.sentence), requeried.sentence
    if stated.verdict is Verdict.ACCEPTED or not answer:
        return Finding(Verdict.ACCEPTED, "the edited model raised no objection", draft)
    if stated.verdict is Verdict.UNHELPFUL:
        return Finding(stated.verdict, NO_ANSWER, None, answer, reply)
    context_answer = stated.context_answer or draft
    if same(context_answer, answer, question):  # the notice would name one answer twice
        return Finding(Verdict.ACCEPTED, AGREES, context_answer, answer)
    return Finding(stated.verdict, CONTRADICTS, context_answer, answer, reply)
