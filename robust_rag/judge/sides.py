"""The different answers that the passages give, and which passages give each."""

from collections.abc import Sequence
from dataclasses import dataclass

from robust_rag.check.matching import agree, mentions, new_words, same, words
from robust_rag.judge.evidence import Evidence

_MOST_SIDES = 8
_MOST_VOTES = 8
_COPY = 0.7  # the share of word pairs in common from which two passages count as one


@dataclass(frozen=True)
class Side:
    answer: str
    logit: float
    """That its surest passage does answer the question."""
    passages: list[int]
    """Their places, the surest first."""


def find_sides(evidence: Evidence, logits: Sequence[float]) -> list[Side]:
    """The surest first. A passage joins a side that is already there only if it likely answers."""
    question, spans, texts = evidence.question, evidence.spans, evidence.passages

    def belongs(place: int, side: Side) -> bool:
        # Two passages that each hold both answers differ only in what the reader picked.
        answer, first = spans[place].text, texts[side.passages[0]]
        members = side.passages[:_MOST_VOTES]  # "2021" goes with March's answer or June's, not both
        return all(same(answer, spans[member].text, question) for member in members) or (
            mentions(texts[place], [side.answer])
            and mentions(first, [answer])
            and not agree(answer, side.answer, question)
        )

    sides: list[Side] = []
    for place in sorted(range(len(spans)), key=lambda place: -logits[place]):
        if not new_words(spans[place].text, question):
            continue
        side = next((side for side in sides if belongs(place, side)), None)
        if side and logits[place] > 0:
            side.passages.append(place)
        elif not side and len(sides) < _MOST_SIDES:
            sides.append(Side(spans[place].text, logits[place], [place]))
    return sides


def votes(side: Side, passages: Sequence[str]) -> int:
    """Its passages, with near-duplicates counted once: copying a claim makes it no truer."""
    distinct: list[set[tuple[str, str]]] = []
    for place in side.passages:
        text = words(passages[place])
        pairs = set(zip(text, [*text[1:], ""], strict=False))
        if all(len(pairs & seen) < _COPY * min(len(pairs), len(seen)) for seen in distinct):
            distinct.append(pairs)
        if len(distinct) == _MOST_VOTES:
            break
    return len(distinct)
