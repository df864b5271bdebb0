"""Whether two statements are about the same thing, and cannot both hold.

An entailment model takes any two sentences to be about one thing. The verifier is trained not to,
for pairs that are numbered as here.
"""

import re

from robust_rag.check.documents import terms
from robust_rag.check.entailment import Entailment, Pair, Verifier
from robust_rag.check.evidence import Features
from robust_rag.check.features import clipped
from robust_rag.check.matching import words
from robust_rag.check.values import find_values, unsupported_values

STATEMENT_CHARACTERS = 320
"""The size of a statement with its headings."""
_NAME = re.compile(r"\b[A-Z][\w'’-]*+(?: [A-Z][\w'’-]*+)*+")


def rival_pair(question: str, one: str, other: str) -> Pair:
    """The question may be empty."""
    return Pair(f"{question} (1) {one}".lstrip(), f"(2) {other}")


def rival_features(entailment: Entailment, one: str, other: str) -> Features:
    first, second = terms(one), terms(other)
    have_values = bool(find_values(one) and find_values(other))
    differ = differ_in_values(one, other)
    return {
        "contradiction": clipped(entailment.contradiction, 8),
        "shared_words": len(first & second) / max(min(len(first), len(second)), 1),
        "values_differ": differ,
        "values_match": -(have_values and not differ),
    }


def rival_logit(verifier: Verifier, entailment: Entailment, one: str, other: str) -> float:
    """`entailment` is that of their `rival_pair`."""
    return verifier.config.heads["rivals"](rival_features(entailment, one, other))


def wording(text: str) -> list[str]:
    """Its words, without its values."""
    for value in reversed(find_values(text)):
        text = text[: value.start] + text[value.end :]
    return words(text)


def differ_in_values(one: str, other: str) -> bool:
    """Each must have a value that the other lacks, since "2021" and "3 March 2021" agree."""
    return bool(unsupported_values(one, other) and unsupported_values(other, one))


def own_value(sentence: str, others: str) -> str:
    """The one value or name that the other texts lack, or else the whole sentence."""
    new = terms(sentence) - terms(others)
    # The word that opens a sentence has a capital anyway, and is a name only if it alone differs.
    found = (own for own in _NAME.finditer(sentence) if own.start() or terms(own[0]) >= new)
    names = [own[0] for own in found if terms(own[0]) & new]
    differences = unsupported_values(sentence, others) or names
    return differences[0] if len(differences) == 1 else sentence
