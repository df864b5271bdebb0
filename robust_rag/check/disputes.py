"""Whether passages contradict each other. These functions run the verifier."""

from collections.abc import Sequence
from itertools import combinations

from robust_rag.check.documents import terms
from robust_rag.check.grounding import Grounding
from robust_rag.check.statements import Statement
from robust_rag.check.values import confused_names, find_values, unsupported_values
from robust_rag.sentences import sentence_at

Side = tuple[int, str]
"""A passage's index, and the answer that it gives."""

_MOST_SIDES = 4
_SHARED_WORDS = 0.6
"""Two sentences are variants of one if they have this share of their words in common."""
_SURELY_COMPATIBLE = -3.0  # a logit of contradiction


def confirmed(grounding: Grounding, sides: Sequence[Side]) -> bool:
    """Whether the extractor's different answers exclude each other."""
    answering = [side for side in sides[:_MOST_SIDES] if _gives(grounding, *side)]
    return any(
        (_contradicts(grounding, first, other) or _contradicts(grounding, second, one))
        and not _adds_to(grounding, (first, one), (second, other))
        for (first, one), (second, other) in combinations(answering, 2)
    )


def rival_sentences(grounding: Grounding, separate: Sequence[bool]) -> list[Side]:
    """Two passages' closest sentences, if they say much the same and cannot both hold.

    `separate` says which passages are known to be no mere paragraphs of another.
    """
    documents = grounding.documents
    relevant = {documents.units[unit].passage for unit in grounding.relevant_units}
    if sum(separate[passage] for passage in relevant) < 2:
        return []
    closest: dict[int, int] = {}
    for _, unit in grounding.ranked_sentences:
        if separate[documents.units[unit].passage]:
            closest.setdefault(documents.units[unit].passage, unit)
    for pair in combinations(list(closest.values())[:_MOST_SIDES], 2):
        sides = [(documents.units[unit].passage, documents.units[unit].text) for unit in pair]
        (_, one), (_, other) = sides
        under_headings = (documents.excerpt([unit], 0) for unit in pair)
        if _differ_in_a_value(grounding.question, *under_headings):
            return sides
        if _are_variants(one, other) and not find_values(one) and confirmed(grounding, sides):
            return sides
    return []


def _differ_in_a_value(question: str, one: str, other: str) -> bool:
    """Whether the texts are the same but for a value or a look-alike name, which the question
    does not pick out."""
    if terms(question) & (terms(one) ^ terms(other)):
        return False
    if terms(_without_values(one)) != terms(_without_values(other)):
        return False
    if confused_names(one, other):
        return True
    # "2021" and "3 March 2021" agree, so each must have a value that the other lacks.
    return bool(unsupported_values(one, other) and unsupported_values(other, one))


def _without_values(text: str) -> str:
    for value in reversed(find_values(text)):
        text = text[: value.start] + text[value.end :]
    return text


def _are_variants(one: str, other: str) -> bool:
    first, second = terms(one), terms(other)
    return one != other and len(first & second) >= _SHARED_WORDS * max(len(first), len(second))


def _adds_to(grounding: Grounding, *sides: Side) -> bool:
    """As "It can also read XML" does to "It can read CSV"."""
    passages = ((grounding.passages[passage], answer) for passage, answer in sides)
    one, other = (sentence_at(text, max(text.find(answer), 0)) for text, answer in passages)
    return _are_variants(one, other) and grounding.contradiction(one, other) < _SURELY_COMPATIBLE


def _gives(grounding: Grounding, passage: int, answer: str) -> bool:
    [judged] = grounding.within(passage).judge([Statement.of(answer)], answer, opens=True)
    return judged.answers


def _contradicts(grounding: Grounding, passage: int, answer: str) -> bool:
    [reading] = grounding.within(passage).read([Statement.of(answer)], opens=True)
    return reading.entailment.contradiction > 0
