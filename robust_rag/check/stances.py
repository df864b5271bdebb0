"""How each passage stands to the answer."""

from collections.abc import Iterable, Sequence

from robust_rag.answer import Claim, ClaimStatus, Stance, Verdict
from robust_rag.check.matching import gives, same
from robust_rag.check.scores import Scores
from robust_rag.check.selection import Selection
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


def by_citations(
    selection: Selection, claims: Sequence[Claim], *, everything_bears: bool
) -> dict[int, Stance | None]:
    """A passage that bears on the question and is not cited has None."""
    grounding = selection.grounding
    bearing: Iterable[int] = range(len(grounding.passages))
    if not everything_bears:
        bearing = (grounding.documents.units[at].passage for at in grounding.ranking.relevant_units)
    stances: dict[int, Stance | None] = dict.fromkeys(bearing)
    stances |= dict.fromkeys(selection.sides, Stance.CONTRADICTS)
    for claim in sorted(claims, key=lambda claim: claim.score):
        stance = Stance.SUPPORTS if claim.status is ClaimStatus.SUPPORTED else Stance.CONTRADICTS
        stances |= {citation.passage: stance for citation in claim.citations}
    return stances


def for_every_passage(selection: Selection, found: dict[int, Stance | None]) -> list[Stance | None]:
    """What screening found comes first. A copy stands as its original does."""
    originals = (selection.copies.get(at, at) for at in range(len(selection.grounding.passages)))
    return [
        selection.stances.get(at) or found.get(original, Stance.IRRELEVANT)
        for at, original in enumerate(originals)
    ]


def by_words(texts: Sequence[str], question: str, finding: Finding, short: str) -> list[Stance]:
    """For the methods that have no extractor."""
    others = {finding.context_answer, finding.memory_answer} - {short}
    rival = others.pop() if others and finding.verdict is Verdict.CONFLICT else None

    def stance(text: str) -> Stance:
        if gives(text, short, question):
            return Stance.SUPPORTS
        return Stance.CONTRADICTS if gives(text, rival, question) else Stance.IRRELEVANT

    return list(map(stance, texts))
