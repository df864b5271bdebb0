"""Sentence splitting with character offsets, by sentencex."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from sentencex import get_sentence_boundaries

_LINE = re.compile(r"[^\n]+")
_WINDOW = 2_000
"""The most characters that sentencex gets at once, since its time is quadratic on some texts."""
_REACH = 240
"""How many characters a quote may run to on either side of its position."""


@dataclass(frozen=True)
class Sentence:
    """The slice `start:end` of a text, with no white space at either end."""

    text: str
    start: int
    end: int


def split_sentences(text: str, language: str = "en") -> list[Sentence]:
    """The sentences of a text, in the language of an ISO 639-1 code such as "de".

    A line break ends a sentence, and one of over 2,000 characters comes in pieces.
    """
    sentences = []
    for line in _LINE.finditer(text):
        start = line.start()
        for length in _sentence_lengths(line[0], language):
            piece = text[start : start + length]
            if stripped := piece.strip():
                end = start + len(piece.rstrip())
                sentences.append(Sentence(stripped, end - len(stripped), end))
            start += length
    return sentences


def sentence_at(text: str, position: int) -> str:
    """The sentence or line around a position, or the nearby part of a very long one."""
    # The margin shows sentencex the quotation marks and brackets that open before the quote.
    offset = max(position - _WINDOW // 2, 0)
    position -= offset
    sentences = split_sentences(text[offset : offset + _WINDOW])
    begun = [sentence for sentence in sentences if sentence.start <= position]
    if not begun:
        return ""
    sentence = begun[-1]
    position = min(position, sentence.end)
    start = max(sentence.start, position - _REACH)
    end = min(sentence.end, position + _REACH)
    words = text[offset + start : offset + end].split()
    if start > sentence.start and len(words) > 1:
        words[0] = "…"
    if end < sentence.end and len(words) > 1:
        words[-1] = "…"
    return " ".join(words)


def _sentence_lengths(line: str, language: str) -> Iterator[int]:
    """The lengths of a line's sentences with their white space, which sum to the line's."""
    # sentencex refuses a lone surrogate. Its replacement is one character too.
    line = line.encode(errors="replace").decode()
    start = 0
    while start < len(line):
        window = line[start : start + _WINDOW]
        boundaries = get_sentence_boundaries(language, window)
        ends = [boundary["end_index"] for boundary in boundaries[:-1]]
        # The window may have cut its last sentence short, so the next window starts with that one.
        if not ends or start + _WINDOW >= len(line):
            ends.append(len(window))
        yield from (end - previous for previous, end in pairwise([0, *ends]))
        start += ends[-1]
