"""Documents, and how their headings divide them into sections."""

import datetime
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, TypeAlias

from robust_rag.retrieval.hits import heading_path, with_title
from robust_rag.retrieval.text import clean, single_spaced

NAME_CHARS = 120
"""The most of a title or heading that is repeated with each passage."""
IMPLIED_LEVEL = 7
"""The level of a line that only looks like a heading. It is below every real one."""

_LINK_TARGET = re.compile(r"(?<=\])\([^()\n]*+\)")


class Document(NamedTuple):
    """A text with its title and where it came from. A section or passage has the same form."""

    title: str
    source: str
    text: str
    headings: tuple[str, ...] = ()
    """The headings that the text stands under, outermost first."""
    date: datetime.date | None = None
    priority: int = 0

    @property
    def embedded(self) -> str:
        """The text that search matches questions with. A link's address would only be noise."""
        return with_title(heading_path(self.title, self.headings), _LINK_TARGET.sub("", self.text))


class Heading(NamedTuple):
    level: int
    text: str


Block: TypeAlias = Heading | str | Document
"""A heading, some text, or a page break: the `Document` that the blocks after it belong to."""


def sections(document: Document, blocks: Iterable[Block]) -> Iterator[Document]:
    """Copies of `document`, each with the text between two headings and the path to it."""
    path: list[Heading] = []
    texts: list[str] = []
    unused = False  # whether no section has carried the last heading yet
    for block in chain(blocks, [Heading(0, "end")]):
        if isinstance(block, str):
            texts += [block] if block.strip() else []
            continue
        if isinstance(block, Heading) and not single_spaced(block.text):
            continue
        if unused and not texts and isinstance(block, Heading) and block.level <= path[-1].level:
            texts = [path[-1].text]  # a heading with nothing under it may be a fact in itself
        if texts:
            headings = tuple(short_name(heading.text) for heading in path)
            yield document._replace(text="\n\n".join(texts), headings=headings)
            texts, unused = [], False
        if isinstance(block, Document):
            document = block
            continue
        path = [outer for outer in path if outer.level < block.level] + [block]
        unused = True
        if len(single_spaced(block.text)) > NAME_CHARS:
            texts = [block.text]


def title_heading(blocks: Iterable[Block]) -> str:
    """The top-level heading that names the whole document, and not just its first part."""
    filled = [block for block in blocks if not isinstance(block, str) or block.strip()]
    tops = {i: b.text for i, b in enumerate(filled) if isinstance(b, Heading) and b.level == 1}
    is_title = len(tops) == 1 or tops.keys() >= {0, 1}
    return tops[min(tops)] if is_title else ""


def short_name(text: str) -> str:
    return single_spaced(clean(text))[:NAME_CHARS].rstrip()


def could_be_heading(text: str) -> bool:
    """Whether a paragraph is one short line, and neither a sentence nor a field with its value."""
    text = text.strip()
    is_short = 0 < len(text) <= 80 and "\n" not in text
    return is_short and text[-1] not in ".,;!。" and ": " not in text and " | " not in text
