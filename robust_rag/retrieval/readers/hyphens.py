"""Put back the hyphen of a compound that a PDF breaks at a line's end.

LiteParse drops every such hyphen between lower-case letters, which is right for "instal-lation"
and wrong for "self-service". The file does not say which it is, so its other words decide.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product

_WORD = re.compile(r"[^\W\d_]+(?:[-\u2010][^\W\d_]+)*")
_BROKEN = re.compile(rf"(?<![\w-])({_WORD.pattern})[-\u2010]$")
_SHORTEST_PART = 4  # "for", "out" and "age" are syllables as often as they are words


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# English words that usually take a hyphen after them, or before them.
_FIRST_PARTS = _words(
    "self well non half cross full high low long short third first second real open single double "
    "two three four five six seven eight nine twenty thirty forty fifty sixty seventy eighty ninety"
)
_LAST_PARTS = _words(
    "based related specific friendly free owned level term party known driven oriented only facing "
    "effective efficient sensitive resistant compliant dependent defined making purpose quality"
)
_COMPOUNDS = _words(
    "part-time one-time e-mail follow-up sign-in sign-up sign-off check-in check-out built-in "
    "opt-in opt-out add-on on-site off-site on-call in-house in-person co-op"
)
# What follows a first part inside one word, as in "selfish", "lower" and "highlight".
_ENDINGS = re.compile(
    r"(?:ish|less|ness|er|est|ly|y|ing|ed|es|en|ity|ities|i[sz]|ist|teen|th|fold|ary|age|ment)"
    r"(?:s|e|ed|es|ing|ly|ness|ation|ic|th)?|(?:light|way|cut|hand|word|road|list|sense|the)\w*"
)


class Hyphens:
    """A page is the pieces of text that are printed on it, none of them longer than a line."""

    def __init__(self, pages: Iterable[Sequence[str]]) -> None:
        self._counts: Counter[str] = Counter()
        self._inner: set[str] = set()  # the words that cannot be halves of a broken one
        for page in pages:
            for line in page:
                words = _WORD.findall(line.lower().replace("\u2010", "-"))
                self._counts.update(words)
                self._inner.update(words[1:-1])

    def compounds(self, page: Sequence[str]) -> dict[str, str]:
        """Each compound that may be broken on this page, by its spelling without the hyphen."""
        lefts = {found[1] for line in page if (found := _BROKEN.search(line.rstrip()))}
        rights = {found[0] for line in page if (found := _WORD.match(line.lstrip()))}
        return {
            left + right: f"{left}-{right}"
            for left, right in product(sorted(lefts), sorted(rights))
            if self._is_compound(left.lower(), right.lower())
        }

    def _is_compound(self, left: str, right: str) -> bool:
        hyphenated, joined = self._counts[f"{left}-{right}"], self._counts[left + right]
        if hyphenated or joined:
            return hyphenated > joined
        if "-" in left + right or f"{left}-{right}" in _COMPOUNDS:
            return True
        if _ENDINGS.fullmatch(right):
            return False
        if left in _FIRST_PARTS:
            return True
        if len(left) < _SHORTEST_PART:
            return False
        are_words = len(right) >= _SHORTEST_PART and {left, right} <= self._inner
        return are_words or right in _LAST_PARTS


def with_hyphens(text: str, compounds: dict[str, str]) -> str:
    return _WORD.sub(lambda word: compounds.get(word[0], word[0]), text) if compounds else text
