"""An index's passages as distinct statements."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from rapidfuzz.distance import Indel

from robust_rag.audit.findings import Place, Statement
from robust_rag.check.documents import Documents
from robust_rag.check.matching import words
from robust_rag.check.rivals import STATEMENT_CHARACTERS
from robust_rag.retrieval.hits import heading_path, with_title
from robust_rag.retrieval.sections import Document

SAME_WORDING = 0.7
"""The least `likeness` of two versions of one sentence."""
_LEAST_WORDS = 3


@dataclass
class Entry:
    """One sentence under one set of headings."""

    sentence: str
    in_context: str
    """As the verifier reads it, with its headings and its list's lead-in."""
    is_english: bool
    places: dict[Place, None] = field(default_factory=dict)

    @property
    def section(self) -> str:
        return next(iter(self.places)).section

    @cached_property
    def words(self) -> list[str]:
        return words(self.sentence)

    @cached_property
    def sources(self) -> set[str]:
        return {place.source for place in self.places}

    def likeness(self, other: "Entry") -> float:
        """The share of their words that the two sentences have in common, in order."""
        return Indel.normalized_similarity(self.words, other.words)

    def shares_a_document(self, other: "Entry") -> bool:
        return not self.sources.isdisjoint(other.sources)

    def to_statement(self) -> Statement:
        first, *copies = sorted(self.places, key=Place.trust, reverse=True)
        return Statement(**vars(first), text=self.sentence, copies=tuple(copies))


class Corpus:
    def __init__(self, passages: Iterable[Document]) -> None:
        entries: dict[str, Entry] = {}
        self._passages_with: dict[str, set[int]] = defaultdict(set)
        for number, passage in enumerate(passages):
            section = heading_path(passage.title, passage.headings)
            day = passage.date.isoformat() if passage.date else None
            place = Place(passage.source, section, day, passage.priority)
            documents = Documents([with_title(section, passage.text)])
            is_english = documents.languages == {"en"}
            for index, unit in enumerate(documents.units):
                is_heading = unit.end <= len(section) or (
                    documents.under(index) and not unit.text.endswith(":")
                )
                if is_heading or unit.text.endswith("?") or len(unit.text.split()) < _LEAST_WORDS:
                    continue
                in_context = documents.excerpt([index], STATEMENT_CHARACTERS)
                entry = entries.setdefault(in_context, Entry(unit.text, in_context, is_english))
                entry.places[place] = None
                self._passages_with[unit.text].add(number)
        self.entries = [entries[text] for text in sorted(entries)]

    def stand_together(self, one: Entry, other: Entry) -> bool:
        """Whether some passage has both sentences. Its author then meant both to hold."""
        return not self._passages_with[one.sentence].isdisjoint(self._passages_with[other.sentence])
