"""The passages as sentences and table rows, and a short excerpt of them for any claim.

The verifier always reads an excerpt of about one size. So its time and its scores do not depend on
how long the passages are, or how many.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from robust_rag.check.markup import Line, plain, read_lines
from robust_rag.prompts.language import language_of
from robust_rag.sentences import split_sentences

WINDOW_CHARACTERS = 700
_STEM_LETTERS = 5
_MOST_MATCHES = 4
_UNITS_FOR_A_WORD = 300
"""A word that more units have says little, and following it everywhere would take too long."""
_HEADING_SHARE = 0.5
"""What a word counts for in a sentence's heading, against one in the sentence itself."""
_MATCHED_SHARE = 0.2
"""What a word still counts for once a chosen sentence has it."""
_TITLE_CHARACTERS = 200
_WORD = re.compile(r"\d+|[^\W\d_]+")
_PIECE = re.compile(r"\S(?:.{0,450}(?=\s|$)|.{0,450})")
_WRAPPED_LINE_END = re.compile(
    r"""(?<=[^\n\t|]{40})\n(?=\ *+(?![a-z][.)]\ )[a-zà-ÿ(\[])  # a long line goes on in lower case
    | \n(?=[^\[\]\n]{0,200}+\]\()                              # within a link's text""",
    re.VERBOSE,
)
_BEFORE_A_LINK = re.compile(r"(?<=[a-z,)])\n(?= *+\[[^\[\]]{1,300}+\]\()")
"""Formatters move a long link to a line of its own, however short that leaves the line before."""


@dataclass(frozen=True)
class Unit:
    """A sentence or a table row: the slice `start:end` of one passage."""

    passage: int
    start: int
    end: int
    text: str
    """As the verifier reads it: with no markup, and in a row with the names of the columns."""
    headings: tuple[int, ...] = ()
    """The units that it cannot be read without: a title, a heading, and its list's lead-in."""


class Documents:
    """Units are known by their index in `units`."""

    def __init__(self, passages: Sequence[str]) -> None:
        self.units: list[Unit] = []
        self.languages: set[str] = set()
        for index, passage in enumerate(passages):
            if passage.strip():
                self.languages.add(language := language_of(passage))
                self._add(index, passage, language)
        self._units_with: dict[str, list[int]] = defaultdict(list)
        self._units_under: dict[int, list[int]] = defaultdict(list)
        for index, unit in enumerate(self.units):
            for term in terms(unit.text):
                self._units_with[term].append(index)
            for heading in unit.headings:
                self._units_under[heading].append(index)

    def has(self, term: str) -> bool:
        return term in self._units_with

    def under(self, heading: int) -> list[int]:
        return self._units_under.get(heading, [])

    def matches(self, text: str) -> list[tuple[int, float]]:
        """The units that together share most words with the text, each with its share of them.

        Rare words count for more. Each unit is chosen for the words that those before it lack.
        """
        weights = {term: self._rarity(term) for term in sorted(terms(text)) if self.has(term)}
        total = sum(weights.values())
        shares = {term: self._shares(term) for term in weights}
        chosen: dict[int, float] = {}
        for _ in range(_MOST_MATCHES):
            gains: Counter[int] = Counter()
            for term, weight in weights.items():
                gains.update({unit: weight * share for unit, share in shares[term].items()})
            best = max(gains.keys() - chosen, key=lambda unit: (gains[unit], -unit), default=None)
            if best is None:
                break
            chosen[best] = gains[best] / total
            for term in weights:
                weights[term] *= _MATCHED_SHARE if best in shares[term] else 1
        return list(chosen.items())

    def with_neighbours(self, units: Sequence[int]) -> list[int]:
        """The units, and then the ones just after and before each, nearest first."""
        near = (
            unit + step
            for step in (0, 1, -1, 2, -2)
            for unit in units
            if 0 <= unit + step < len(self.units)
            and self.units[unit + step].passage == self.units[unit].passage
        )
        return list(dict.fromkeys(near))

    def windows(self) -> list[list[int]]:
        """Runs of units within one passage, each about as long as a paragraph."""
        windows: list[list[int]] = []
        room = 0
        for index, unit in enumerate(self.units):
            room -= len(unit.text)
            if room < 0 or not windows or self.units[index - 1].passage != unit.passage:
                windows.append([])
                room = WINDOW_CHARACTERS - len(unit.text)
            windows[-1].append(index)
        return windows

    def excerpt(self, wanted: Iterable[int], characters: int) -> str:
        """As many of the wanted units as fit, with their headings, in the documents' own order."""
        chosen: set[int] = set()
        for index in wanted:
            added = {index, *self.units[index].headings} - chosen
            size = sum(len(self.units[unit].text) + 1 for unit in added)
            if size <= characters or not chosen:
                chosen |= added
                characters -= size
        texts = (self.units[index].text for index in sorted(chosen))
        # The tokenizer drops line breaks, so each unit needs a mark of its own at its end.
        return " ".join(text if text.endswith(tuple(".:;,!?")) else f"{text}." for text in texts)

    def _rarity(self, term: str) -> float:
        return math.log(1 + len(self.units) / len(self._units_with[term]))

    def _shares(self, term: str) -> dict[int, float]:
        own = self._units_with[term][:_UNITS_FOR_A_WORD]
        under = (unit for heading in own for unit in self.under(heading))
        return dict.fromkeys(islice(under, _UNITS_FOR_A_WORD), _HEADING_SHARE) | dict.fromkeys(
            own, 1.0
        )

    def _add(self, passage: int, text: str, language: str) -> None:
        title: tuple[int, ...] = ()
        heading: tuple[int, ...] = ()
        lead_in: tuple[int, ...] = ()
        for number, line in enumerate(read_lines(_unwrapped(text))):
            if line.kind in ("prose", "heading"):
                lead_in = ()
            above = title if line.kind == "heading" else title + heading + lead_in
            pieces = (Unit(passage, *piece, above) for piece in _pieces(line, language))
            units = [unit for unit in pieces if unit.text]
            # A sentence may end before the mark that closes its emphasis. A line of symbols stays.
            units = [unit for unit in units if any(map(str.isalnum, unit.text))] or units
            if not units:
                continue
            self.units += units
            last = (len(self.units) - 1,)
            is_short = len(line.text) <= _TITLE_CHARACTERS
            if not number and is_short and line.kind != "row" and not line.text.endswith("."):
                title = tuple(range(len(self.units) - len(units), len(self.units)))
            elif line.kind == "heading":
                heading = last
            elif line.kind == "prose" and units[-1].text.endswith(":"):
                lead_in = last


def terms(text: str) -> set[str]:
    return set(terms_in_order(text))


def terms_in_order(text: str) -> list[str]:
    """A text's numbers and word stems. A word's first letters are its stem in any language."""
    letters = unicodedata.normalize("NFKD", text)
    words = _WORD.findall("".join(c for c in letters if not unicodedata.combining(c)))
    return [
        word if word.isdigit() else word.casefold().removesuffix("s")[:_STEM_LETTERS]
        for word in words
        if len(word) > 3 or word.isdigit() or (len(word) > 1 and word.isupper())
    ]


def _unwrapped(text: str) -> str:
    """With a space for each line break inside a sentence, so that offsets still hold."""
    title, line_break, body = text.partition("\n")
    return _WRAPPED_LINE_END.sub(" ", title + line_break + _BEFORE_A_LINK.sub(" ", body))


def _pieces(line: Line, language: str) -> Iterator[tuple[int, int, str]]:
    if line.kind == "row":
        yield line.start, line.end, plain(line.text)
        return
    for sentence in split_sentences(line.text, language):
        text = plain(sentence.text)
        start = line.start + sentence.start
        if _PIECE.fullmatch(text):
            yield start, line.start + sentence.end, text
            continue
        for piece in _PIECE.finditer(sentence.text):  # too long for an excerpt
            yield start + piece.start(), start + piece.end(), plain(piece[0])
