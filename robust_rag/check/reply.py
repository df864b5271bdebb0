"""The few words that an answer bets on."""

from robust_rag.answer import Verdict
from robust_rag.check.grounding import Grounding
from robust_rag.check.markup import plain
from robust_rag.check.matching import gives
from robust_rag.check.scores import Scores
from robust_rag.check.statements import Statement
from robust_rag.check.verdict import Finding
from robust_rag.settings import OnConflict


def proposed_and_given(scores: Scores, text: str) -> list[str]:
    """The proposed answers that the text gives, the likeliest first."""
    proposed = sorted(scores.proposed_answers, key=scores.confidence, reverse=True)
    return [answer for answer in proposed if gives(text, answer, scores.evidence.question)]


def first_verified(grounding: Grounding, answers: list[str]) -> str | None:
    """The verifier tells an answer from a neighbouring cell, or from a name after "no longer"."""
    for answer in answers:
        [judged] = grounding.judge([Statement.of(answer)], answer, opens=True)
        if judged.answers and judged.claim and judged.claim.status == "supported":
            return plain(answer).strip("[]*_ ") or answer
    return None


def answer_by_verdict(finding: Finding, on_conflict: OnConflict) -> str | None:
    """The short answer where the reply does not decide it."""
    if finding.verdict is Verdict.CONFLICT:
        by_setting = {"both": finding.bets_on_memory, "memory": True, "context": False}
        from_memory = by_setting[on_conflict]
    else:
        from_memory = finding.verdict is Verdict.UNHELPFUL
    return finding.memory_answer if from_memory else finding.context_answer
