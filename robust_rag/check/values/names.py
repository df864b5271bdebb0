"""Proper names that are easily taken for one another."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from robust_rag.check.values.vocabulary import fold, language_of

if TYPE_CHECKING:
    from tantivy import TextAnalyzer

_WORD = re.compile(r"[^\W_]++")
_LABEL = re.compile(r"[A-Z]|[IVX]{2,4}")
_ENDINGS = ("", "s", "es", "n", "en", "e", "er", "a", "o", "y", "an", "ian")
_FIRST_WORD_ENDINGS = ("", "s", "es", "en", "er")
"""They are fewer, since "Julia Smith" is not "Julian Smith"."""
_MAX_NAMES = 200
"""The most words of names that are looked up for one text, which keeps the time linear."""


def confused_names(text: str, evidence: str) -> list[tuple[str, str]]:
    """Each proper name in the text that the evidence lacks, with the evidence's look-alike.

    Two names look alike if they differ in one word, by a letter or two or by a label such as "A".
    Inflections, possessives, case and accents are no difference.
    """
    known, names_by_neighbour = _index(evidence)
    confused = {}
    covered: set[str] = set()
    for word, neighbour, name in list(dict.fromkeys(_name_words(text)))[:_MAX_NAMES]:
        key, others = fold(word), names_by_neighbour.get(neighbour, {})
        if _LABEL.fullmatch(word):
            is_known = f"{neighbour} {key}" in known
            alike = [] if is_known else [each for each in others if _LABEL.fullmatch(each.upper())]
        elif key in covered or _inflections(key, neighbour) & known:
            continue
        else:
            alike = _look_alikes(key, list(others), alone=not neighbour)
        # German capitalises every noun, and a translation respells a place.
        if alike and (neighbour or language_of(text[:400]) == language_of(evidence[:400]) != "de"):
            confused[name] = others[alike[0]]
            covered.add(key)
    return list(confused.items())


def _name_words(text: str) -> Iterator[tuple[str, str, str]]:
    """Each capitalised word with a neighbour in its name and the two as written, and then alone."""
    found = list(_WORD.finditer(text))
    for index, word in enumerate(found):
        if not (_is_name(word[0]) or _LABEL.fullmatch(word[0])):
            continue
        before, after = found[max(index - 1, 0)], found[min(index + 1, len(found) - 1)]
        follows = text[before.end() : word.start()] == " "
        leads = text[word.end() : after.start()] == " " and _is_name(after[0])
        if _LABEL.fullmatch(word[0]):
            # An initial, the pronoun "I" and the "X" of "X-ray" are no labels.
            is_part = re.match(r"[-'’&/]\w|\. ?[A-Z]\.", text[word.end() : word.end() + 4])
            is_noun = _is_name(before[0] if word[0] == "I" else before[0].title())
            if follows and is_noun and not is_part:
                yield word[0], fold(before[0]), text[before.start() : word.end()]
            continue
        if leads:
            yield word[0], f"_ {fold(after[0])}", text[word.start() : after.end()]
        if follows and _is_name(before[0]):
            yield word[0], f"{fold(before[0])} _", text[before.start() : word.end()]
        yield word[0], "", word[0]


@lru_cache(maxsize=32)
def _index(evidence: str) -> tuple[set[str], dict[str, dict[str, str]]]:
    """The words and word pairs of the evidence, and its names by their neighbouring word."""
    words = _WORD.findall(fold(evidence))
    names: dict[str, dict[str, str]] = defaultdict(dict)
    for word, neighbour, name in _name_words(evidence):
        names[neighbour].setdefault(fold(word), name)
    return {*words, *map(" ".join, pairwise(words))}, names


def _inflections(word: str, neighbour: str) -> set[str]:
    endings = _FIRST_WORD_ENDINGS if neighbour.startswith("_") else _ENDINGS
    stems = {word.removesuffix(ending) for ending in (*endings, "e")}
    german_adjectives = {word[:-1]} if word.endswith(("en", "er")) else set()
    return {stem + ending for stem in stems for ending in endings} | german_adjectives


def _is_name(word: str) -> bool:
    return word[0].isupper() and word.isalpha() and bool(_stop_word_filter().analyze(word.lower()))


@cache
def _stop_word_filter() -> "TextAnalyzer":
    from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

    builder = TextAnalyzerBuilder(Tokenizer.raw())
    for language in ("english", "german", "spanish", "french"):
        builder = builder.filter(Filter.stopword(language))
    return builder.build()


def _look_alikes(word: str, others: list[str], *, alone: bool) -> list[str]:
    """The nearest first. With no neighbour to tie two words together, they must be nearer."""
    if not (5 if alone else 3) <= len(word) <= 40:
        return []
    from rapidfuzz import distance, process

    edits = 2 if len(word) >= 7 and not alone else 1
    nearest = process.extract(word, others, scorer=distance.OSA.distance, score_cutoff=edits)
    return [other for other, *_ in nearest if other[0] == word[0] or not alone]
