"""From scores to a verdict. Nothing here runs a model."""

import math
from dataclasses import dataclass, field, replace

from robust_rag.answer import Verdict
from robust_rag.check.features import sigmoid
from robust_rag.check.markup import plain
from robust_rag.check.matching import same
from robust_rag.check.scores import Scores
from robust_rag.prompts import ParsedPrompt
from robust_rag.sentences import sentence_at

CONTRADICTS = "the context contradicts memory"
AGREES = "memory agrees with the context"
ANSWERS = "the context answers"
NO_ANSWER = "the context does not answer"
DISPUTE = "the passages contradict each other"

_SURELY_NO_ANSWER = 5.0  # a logit; above it, the closest sentence is not worth the user's time
# How many times as likely memory must be, to be bet on. The confidence assumes that a quarter of
# contexts are false, as in calibration. A user's documents are false far less often.
_MEMORY_LEAD = 5


@dataclass(frozen=True)
class Finding:
    """What a check concludes about the context, whatever the reply says."""

    verdict: Verdict
    reason: str
    context_answer: str | None = None
    memory_answer: str | None = None
    memory_reply: str = ""
    """Empty unless memory is to be shown."""
    bets_on_memory: bool = False
    """In a conflict."""
    answers: str = ""
    """In a dispute, each answer with its sources."""
    sides: tuple[str, ...] = ()
    """In a dispute, each answer alone."""
    outdated: str = ""
    """What the passages say that lost to a more trusted one, with their sources."""
    claims: str = ""
    """The reply's sentences that have no support, as a notice names them."""
    cited: tuple[str, ...] = ()
    """The passages' answers that are sure enough to dispute another."""
    quote: str = ""
    """The sentence that answers, or may."""
    closeness: float = field(default=-math.inf, compare=False)
    """Of two contexts with no answer, the one with more is the likelier to have one after all."""

    @property
    def context_has_no_answer(self) -> bool:
        return self.verdict in (Verdict.UNHELPFUL, Verdict.UNANSWERABLE)


def has_no_answer(scores: Scores, false_alarm_rate: float) -> bool:
    if not scores.evidence.passages:
        return True
    return scores.no_answer_logit > scores.calibration.thresholds(false_alarm_rate).no_answer


def decide(
    scores: Scores,
    parsed: ParsedPrompt,
    false_alarm_rate: float,
    *,
    answered: bool | None = None,
) -> Finding:
    """The first rule that holds gives the verdict.

    The verifier has the last word on whether the question is `answered`.
    """
    thresholds, memory = scores.calibration.thresholds(false_alarm_rate), scores.evidence.memory
    firm = scores.memory_correct_logit > 0  # more likely right than not
    sure = [candidate for candidate in scores.candidates if candidate.logit > thresholds.dispute]
    accepted = Finding(
        Verdict.ACCEPTED,
        "memory has nothing firm" if memory else ANSWERS,
        context_answer=scores.context_answer,
        memory_answer=memory.answer if memory else None,
        memory_reply=memory.sentence if memory and firm else "",
        cited=tuple(candidate.answer for candidate in sure),
        quote=_quote(scores),
    )

    if scores.answer_is_in_question:
        verdict = Verdict.UNANSWERABLE if answered is False else Verdict.ACCEPTED
        return Finding(verdict, NO_ANSWER if answered is False else ANSWERS)

    confirmed = memory and memory.confirms_context
    nothing_extracted = has_no_answer(scores, false_alarm_rate) and not confirmed
    if answered and nothing_extracted:
        return Finding(Verdict.ACCEPTED, ANSWERS, memory_answer=accepted.memory_answer)
    if answered is False or nothing_extracted:
        quote = accepted.quote if scores.no_answer_logit < _SURELY_NO_ANSWER else ""
        found = replace(
            accepted, context_answer=None, quote=quote, closeness=sigmoid(-scores.no_answer_logit)
        )
        if firm:
            return replace(found, verdict=Verdict.UNHELPFUL, reason=NO_ANSWER)
        reason = f"{NO_ANSWER}, and {found.reason}" if memory else NO_ANSWER
        return replace(found, verdict=Verdict.UNANSWERABLE, reason=reason, memory_answer=None)

    if memory and scores.conflict_logit > thresholds.conflict:
        needed = _MEMORY_LEAD * scores.confidence(scores.context_answer)
        return replace(
            accepted,
            verdict=Verdict.CONFLICT,
            reason=CONTRADICTS,
            memory_reply=memory.sentence,
            bets_on_memory=scores.confidence(memory.answer) > needed,
        )

    if scores.memory_differs and firm:
        return replace(accepted, reason="memory differs, but not surely enough for an alarm")
    if same(accepted.context_answer, accepted.memory_answer, parsed.bare_question):
        return replace(accepted, reason=AGREES)
    return accepted


def _quote(scores: Scores) -> str:
    if scores.leading is None:
        return ""
    index = scores.leading.passages[0]
    return plain(sentence_at(scores.evidence.passages[index], scores.evidence.spans[index].start))
