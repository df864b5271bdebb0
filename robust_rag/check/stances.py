"""How each passage stands to the short answer."""

from collections.abc import Sequence

from robust_rag.answer import Stance, Verdict
from robust_rag.check.matching import gives, same
from robust_rag.check.scores import Scores
from robust_rag.check.verdict import Finding


def by_candidates(
    scores: Scores, finding: Finding, short: str, cited: Sequence[str]
) -> list[Stance]:
    """By what the extractor found in each passage."""
    question, texts = scores.evidence.question, scores.evidence.passages
    holds = [gives(text, short, question) for text in texts]
    stances = [Stance.IRRELEVANT] * len(texts)
    for candidate in scores.candidates:
        named = candidate.answer in cited or candidate.answer == finding.context_answer
        if not named and candidate.logit <= 0:
            continue
        agrees = same(candidate.answer, short, question)
        for index in candidate.passages:
            if agrees or (finding.verdict is Verdict.ACCEPTED and holds[index]):
                stances[index] = Stance.SUPPORTS
            elif named:
                stances[index] = Stance.CONTRADICTS
    if Stance.SUPPORTS in stances or finding.bets_on_memory:
        return stances
    # The extractor has missed the answer.
    return [Stance.SUPPORTS if held else own for own, held in zip(stances, holds, strict=True)]


def by_words(texts: Sequence[str], question: str, finding: Finding, short: str) -> list[Stance]:
    """For the methods that have no extractor."""
    others = {finding.context_answer, finding.memory_answer} - {short}
    rival = others.pop() if others and finding.verdict is Verdict.CONFLICT else None

    def stance(text: str) -> Stance:
        if gives(text, short, question):
            return Stance.SUPPORTS
        return Stance.CONTRADICTS if gives(text, rival, question) else Stance.IRRELEVANT

    return list(map(stance, texts))
