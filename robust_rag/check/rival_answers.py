"""A dispute between two short answers, which comparing the passages' sentences has missed."""

from itertools import product

from robust_rag.check.entailment import Pair
from robust_rag.check.markup import plain
from robust_rag.check.matching import agree
from robust_rag.check.rivals import compare
from robust_rag.check.scores import Scores
from robust_rag.check.selection import Selection
from robust_rag.sentences import sentence_at

_SURELY_COMPATIBLE = -2.6
"""Under this logit of being rivals, two answers are items of one list, as "PNG" and "also SVG"."""


def rival_answers(selection: Selection, scores: Scores) -> dict[int, str]:
    """The sentence of each passage that takes a side. This runs the verifier.

    The extractor must find just two answers, and the passage of each must support it and not the
    other. Where it finds more, the question mostly has several right ones.
    """
    evidence, grounding = scores.evidence, selection.grounding
    likely = [candidate for candidate in scores.candidates if candidate.logit > 0]
    if len(likely) != 2 or agree(likely[0].answer, likely[1].answer, evidence.question):
        return {}
    said = {own.answer: grounding.statement_of(selection.read[own.passages[0]]) for own in likely}
    if compare(grounding.verifier, grounding.question, *sorted(said.values())) < _SURELY_COMPATIBLE:
        return {}
    for (own, statement), answer in product(said.items(), said):
        claim = f"{grounding.question} {answer}"
        [entailment] = grounding.verifier.entail([Pair(statement, claim)])
        if (entailment.support > 0) != (answer == own):
            return {}
    return {
        selection.read[at]: plain(sentence_at(evidence.passages[at], evidence.spans[at].start))
        for candidate in likely
        for at in candidate.passages
    }
