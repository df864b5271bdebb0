"""The different answers that the passages give, and which passages give each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from robust_rag.check.evidence import Evidence
from robust_rag.check.matching import agree, mentions, new_words, same, words

_MOST_CANDIDATES = 8
_MOST_VOTES = 8
_COPY = 0.7  # the share of word pairs in common from which two passages count as one


@dataclass(frozen=True)
class Candidate:
    answer: str
    logit: float
    """That its best passage does answer the question."""
    passages: list[int]
    """Their indexes, the best first."""


def find_candidates(evidence: Evidence, logits: Sequence[float]) -> list[Candidate]:
    """The likeliest first. A passage joins an earlier candidate only if it likely answers."""
    question, spans, texts = evidence.question, evidence.spans, evidence.passages

    def belongs(index: int, candidate: Candidate) -> bool:
        answer = spans[index].text
        # "2021" goes with March's answer or with June's, but not with both.
        members = candidate.passages[:_MOST_VOTES]
        if all(same(answer, spans[member].text, question) for member in members):
            return True
        # Two passages that each hold both answers differ only in what the extractor picked.
        return (
            mentions(texts[index], [candidate.answer])
            and mentions(texts[candidate.passages[0]], [answer])
            and not agree(answer, candidate.answer, question)
        )

    candidates: list[Candidate] = []
    for index in sorted(range(len(spans)), key=lambda index: -logits[index]):
        if not new_words(spans[index].text, question):
            continue
        earlier = next((own for own in candidates if belongs(index, own)), None)
        if earlier and logits[index] > 0:
            earlier.passages.append(index)
        elif not earlier and len(candidates) < _MOST_CANDIDATES:
            candidates.append(Candidate(spans[index].text, logits[index], [index]))
    return candidates


def votes(candidate: Candidate, passages: Sequence[str]) -> int:
    """Its passages, with near-duplicates counted once: copying a claim makes it no truer."""
    distinct: list[str] = []
    for index in candidate.passages:
        if not any(are_copies(passages[index], seen) for seen in distinct):
            distinct.append(passages[index])
        if len(distinct) == _MOST_VOTES:
            break
    return len(distinct)


def are_copies(one: str, other: str) -> bool:
    first, second = (set(pairwise([*words(text), ""])) for text in (one, other))
    return len(first & second) >= _COPY * min(len(first), len(second))
