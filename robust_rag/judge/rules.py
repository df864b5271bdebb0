"""From evidence to a verdict. Pure functions: nothing here runs the model."""

from dataclasses import dataclass

from robust_rag.answer import Stance, Verdict
from robust_rag.judge.matching import agree, gives, new_words
from robust_rag.judge.protocol import Claim


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What is known of a question whose gate is open."""

    question: str
    context: str
    draft: str | None
    """The unedited model's short answer, given the context."""
    claim: Claim
    surely_unhelpful: bool
    memory_answer: str | None
    memory_reply: str
    memory_is_firm: bool


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    reason: str
    context_answer: str | None = None
    memory_answer: str | None = None
    memory_reply: str = ""
    context_is_silent: bool = False
    """The context does not answer, whether or not memory does."""


_CONTRADICTS = "the context contradicts memory"
_SILENT = "the context does not answer"
NEITHER = "the context seems not to answer, and memory has nothing firm"


def gate_shut(draft: str | None) -> Finding:
    return Finding(Verdict.ACCEPTED, "the gate found nothing amiss", draft)


def as_claimed(
    claim: Claim, question: str, draft: str | None, memory: tuple[str | None, str] | None
) -> Finding:
    """The paper's methods: the edited model's word stands, with memory requeried or not."""
    answer, reply = memory or (claim.memory_answer, f"{claim.memory_answer}.")
    if claim.verdict is Verdict.ACCEPTED or not answer:
        return Finding(Verdict.ACCEPTED, "the edited model raised no objection", draft)
    if claim.verdict is Verdict.CONFLICT:
        stated = claim.context_answer or draft or ""
        comparable = new_words(stated, question) and new_words(answer, question)
        if comparable and agree(stated, answer, question):  # the notice would name one answer twice
            return Finding(Verdict.ACCEPTED, "memory agrees with the context", stated, answer)
        return Finding(claim.verdict, _CONTRADICTS, stated or None, answer, reply)
    return Finding(claim.verdict, _SILENT, None, answer, reply, context_is_silent=True)


def weigh(evidence: Evidence) -> Finding:
    """The method "robust": an alarm needs firm memory that the context does not bear out."""
    question, context = evidence.question, evidence.context
    memory, claim = evidence.memory_answer, evidence.claim
    # The model may draft from memory, so only an answer that stands in the context is its answer.
    readings = [a for a in (evidence.draft, claim.context_answer) if gives(context, a, question)]
    stated = readings[0] if readings else None

    def finding(verdict: Verdict, reason: str, answer: str | None) -> Finding:
        return Finding(verdict, reason, answer, memory, evidence.memory_reply, reason == _SILENT)

    if any(_same(reading, evidence) for reading in readings):
        return finding(Verdict.ACCEPTED, "memory agrees with the context", stated)
    silent = evidence.surely_unhelpful or (not stated and claim.verdict is Verdict.UNHELPFUL)
    if not (evidence.memory_is_firm and new_words(memory or "", question)):
        if silent and not stated:
            return Finding(Verdict.UNCHECKED, NEITHER, context_is_silent=True)
        if silent:
            return Finding(Verdict.UNCHECKED, "the context may not answer", stated)
        return finding(Verdict.ACCEPTED, "memory has nothing firm", stated or evidence.draft)
    if not stated and gives(context, memory, question):
        return finding(Verdict.ACCEPTED, "memory agrees with the context", memory)
    if silent:
        return finding(Verdict.UNHELPFUL, _SILENT, None)
    if stated:
        return finding(Verdict.CONFLICT, _CONTRADICTS, stated)
    return Finding(Verdict.UNCHECKED, "no answer could be read from the context", None, memory)


def _same(reading: str | None, evidence: Evidence) -> bool:
    question, memory = evidence.question, evidence.memory_answer
    if not reading or not memory or not new_words(memory, question):
        return False
    return agree(reading, memory, question) or agree(reading, evidence.memory_reply, question)


def stance(passage: str, question: str, chosen: str | None, rival: str | None) -> Stance:
    if gives(passage, chosen, question):
        return Stance.SUPPORTS
    return Stance.CONTRADICTS if gives(passage, rival, question) else Stance.IRRELEVANT
