"""What a passage's own text says of its age. Anyone can write that, so it settles no dispute."""

import re
from collections.abc import Iterator

from robust_rag.check.entailment import Pair, Verifier
from robust_rag.check.values import find_values
from robust_rag.prompts.language import language_of
from robust_rag.sentences import Sentence, split_sentences

Day = tuple[int, int, int]
"""Year, month and day. A part that the text leaves out is 0."""

_EDGE = 300  # characters at either end of a passage
_WORDS_BEFORE_A_DATE = 6
_DATE = re.compile(r"date ([12]\d{3})-(\d+)-(\d+)|number ((?:19|20)\d\d)")
_SETS_APART = re.compile(r" ?[:,)\]|—–-]| ?\.\.\.| ?…")
_RETIRED = "This page is archived, superseded or out of date."
_SURELY_RETIRED = 2.0  # a logit


def dateline(text: str, statement: str) -> Day | None:
    """The latest date that heads or ends the text, as in "Price list 2025:" or "Updated May 2024."

    A date that ends the `statement` at issue is its content, and does not date the passage.
    """
    first, last = (split_sentences(own, language_of(text)) for own in (text[:_EDGE], text[-_EDGE:]))
    sentences = first[:3] + last[-1:]
    return max((day for own in sentences for day in _days(own, statement)), default=None)


def named_years(text: str) -> list[int]:
    forms = (form for value in find_values(text) for form in value.forms)
    return [int(found[1] or found[4]) for found in filter(None, map(_DATE.fullmatch, forms))]


def is_retired(verifier: Verifier, text: str) -> bool:
    """Whether it opens by saying that it no longer holds. This runs the verifier."""
    [entailment] = verifier.entail([Pair(" ".join(text[:_EDGE].split()), _RETIRED)])
    return entailment.support > _SURELY_RETIRED


def _days(sentence: Sentence, statement: str) -> Iterator[Day]:
    for value in find_values(sentence.text):
        before, after = sentence.text[: value.start], sentence.text[value.end :]
        ends = not any(map(str.isalnum, after)) and sentence.text not in statement
        if len(before.split()) <= _WORDS_BEFORE_A_DATE and (ends or _SETS_APART.match(after)):
            for found in filter(None, map(_DATE.fullmatch, value.forms)):
                yield int(found[1] or found[4]), int(found[2] or 0), int(found[3] or 0)
