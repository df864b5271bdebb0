"""Whether two statements are about the same thing, and cannot both hold.

An entailment model takes any two sentences to be about one thing. The verifier is trained not to,
for pairs that are numbered as here.
"""

import math
import re

from robust_rag.check.documents import terms
from robust_rag.check.entailment import Entailment, Pair, Verifier
from robust_rag.check.evidence import Features
from robust_rag.check.features import clipped
from robust_rag.check.matching import words
from robust_rag.check.values import confused_names, find_values, unsupported_values

STATEMENT_CHARACTERS = 320
"""The size of a statement with its headings."""
_ONE_VALUE_DIFFERS = 2.0  # a logit
_WORD = re.compile(r"\w+")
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


def compare(verifier: Verifier, question: str, one: str, other: str) -> float:
    """The logit that the statements are rivals. The question may be empty."""
    if _say_the_same(one, other):
        return -math.inf
    [entailment] = verifier.entail([rival_pair(question, one, other)])
    logit = verifier.config.heads["rivals"](rival_features(entailment, one, other))
    # One wording with two dates may tell of two events, and the encoder knows that best.
    is_neutral = entailment.neutral > max(entailment.entailed, entailment.contradicted)
    has_a_date = any(form.startswith("date") for v in find_values(one) for form in v.forms)
    if not (is_neutral and has_a_date) and _differ_only_in_a_value(question, one, other):
        return max(logit, _ONE_VALUE_DIFFERS)  # the encoder takes "O+" for "O-"
    return logit


def wording(text: str) -> list[str]:
    """Its words, without its values."""
    for value in reversed(find_values(text)):
        text = text[: value.start] + text[value.end :]
    return words(text)


def differ_in_values(one: str, other: str) -> bool:
    """Each must have a value that the other lacks, since "2021" and "3 March 2021" agree."""
    return bool(unsupported_values(one, other) and unsupported_values(other, one))


def own_value(sentence: str, others: str) -> str:
    """The one value, name or word that the other texts lack, or else nothing.

    An accepted answer will show it, so it is never a link, an e-mail address or a whole sentence.
    """
    for value in reversed(find_values(sentence)):
        if any(form.startswith("address") for form in value.forms):
            sentence = f"{sentence[: value.start]}…{sentence[value.end :]}"
    new = terms(sentence) - terms(others)
    names = [name for name in _NAME.findall(sentence) if terms(name) & new]
    if len(names) == 1 and sentence.startswith(names[0]) and not terms(names[0]) >= new:
        names = []  # the word that opens a sentence has a capital anyway
    new_words = [word for word in _WORD.findall(sentence) if terms(word) & new]
    differences = unsupported_values(sentence, others) or names or new_words
    return differences[0] if len(differences) == 1 else ""


def _say_the_same(one: str, other: str) -> bool:
    """They have one wording, with each value in any form, as "1.5 kg" and "1500 grams"."""
    values = find_values(one), find_values(other)
    if wording(one) != wording(other) or len(values[0]) != len(values[1]):
        return False
    pairs = zip(*values, strict=True)
    return all(a.forms == b.forms or a.is_worded_as(b) or b.is_worded_as(a) for a, b in pairs)


def _differ_only_in_a_value(question: str, one: str, other: str) -> bool:
    """Whether the texts are the same but for one value or one look-alike name, which the question
    does not pick out."""
    if set(words(question)) & (set(words(one)) ^ set(words(other))):
        return False
    values = [{text[v.start : v.end] for v in find_values(text)} for text in (one, other)]
    changed_values = len(values[0] - values[1])
    changed_words = set(wording(one)) ^ set(wording(other))
    if confused_names(one, other):
        return not changed_values and len(changed_words) <= 2
    return changed_values == 1 and not changed_words and differ_in_values(one, other)
