"""Rewards: plain functions of a reply and the accepted wordings of the right answer."""

from collections import Counter
from collections.abc import Callable, Sequence

from robust_rag.check.matching import exactly, mentions, polarity, words
from robust_rag.sentences import split_sentences

Reward = Callable[[str, Sequence[str]], float]

_FEW_WORDS = 8


def in_a_sentence(reply: str, answers: Sequence[str]) -> float:
    """Whether the first sentence mentions the answer, so that a terse reply gains nothing."""
    if (answer := answers[0].casefold()) in ("yes", "no"):
        return float(polarity(reply) == answer)
    return float(any(mentions(first.text, answers) for first in split_sentences(reply)[:1]))


def is_past_first_sentence(reply: str) -> bool:
    """From here on `in_a_sentence` reads nothing, so training leaves the reply's style alone.

    A stop inside a quotation, as in "Panic! At the Disco", ends no sentence once it is closed.
    """
    is_in_quotation = reply.count('"') % 2 or reply.count("“") > reply.count("”")
    return len(split_sentences(reply)) > 1 and not is_in_quotation


def exact_match(reply: str, answers: Sequence[str]) -> float:
    return float(exactly(reply, answers))


def f1(reply: str, answers: Sequence[str]) -> float:
    """Of the reply's words, against the nearest answer's."""
    said = Counter(words(reply))
    wanted = (Counter(words(answer)) for answer in answers)
    return max(2 * (said & own).total() / max(said.total() + own.total(), 1) for own in wanted)


def multi_hop(reply: str, answers: Sequence[str]) -> float:
    """0.45 exact match + 0.45 F1 + 0.1 for the format, which is a few words on one line."""
    formed = 0 < len(words(reply)) <= _FEW_WORDS and "\n" not in reply.strip()
    return 0.45 * exact_match(reply, answers) + 0.45 * f1(reply, answers) + 0.1 * formed


REWARDS: dict[str, Reward] = {
    "sentence": in_a_sentence,
    "exact-match": exact_match,
    "multi-hop": multi_hop,
}
