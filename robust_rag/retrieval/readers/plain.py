"""Plain text and reStructuredText, with the headings that people type in them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePosixPath
from typing import BinaryIO

from robust_rag.retrieval.readers.decoding import decode, whole
from robust_rag.retrieval.sections import (
    IMPLIED_LEVEL,
    Block,
    Document,
    Heading,
    could_be_heading,
    sections,
)
from robust_rag.retrieval.text import clean

_UNDERLINED = re.compile(
    r"(?P<over>[-=~^*#+]{3,}\n)?(?P<text>.*)\n(?P<mark>[-=~^*#+])(?P=mark){2,}(?:\n|\Z)"
)
_HASHED = re.compile(r"(#{1,6}) (.+)(?:\n|\Z)")


def read_text(file: BinaryIO, name: str) -> Iterator[Document]:
    document = Document(PurePosixPath(name).stem, name, "")
    return sections(document, text_blocks(decode(whole(file))))


def text_blocks(text: str) -> Iterator[Block]:
    """A heading is underlined, follows "#", or is a short line alone above a longer paragraph."""
    underlines: dict[tuple[str, bool], int] = {}  # levels go by order of first use
    for paragraph, following in pairwise([*clean(text).split("\n\n"), ""]):
        if (found := _UNDERLINED.match(paragraph)) and could_be_heading(found["text"]):
            style = (found["mark"], bool(found["over"]))
            yield Heading(underlines.setdefault(style, len(underlines) + 1), found["text"])
            yield paragraph[found.end() :]
        elif found := _HASHED.match(paragraph):
            yield Heading(len(found[1]), found[2])
            yield paragraph[found.end() :]
        elif _is_title(paragraph) and _is_body(following):
            yield Heading(IMPLIED_LEVEL, paragraph)
        else:
            yield paragraph


def _is_title(paragraph: str) -> bool:
    return could_be_heading(paragraph) and paragraph[0].isalnum() and not paragraph[0].islower()


def _is_body(paragraph: str) -> bool:
    is_heading = _UNDERLINED.match(paragraph) or _HASHED.match(paragraph)
    return bool(paragraph) and not is_heading and not could_be_heading(paragraph)
