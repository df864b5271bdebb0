"""The BM25 index, in Tantivy. A passage's id is its position, as in the FAISS index."""

import math
import os
import re
import tempfile
from bisect import bisect
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import tantivy
from tantivy import Filter, Occur, Query

from robust_rag.errors import SearchIndexError
from robust_rag.retrieval.folder import damaged
from robust_rag.retrieval.text import one_line

_WRITER_BYTES = 30_000_000
_ANALYZER = (
    tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    .filter(Filter.remove_long(60))
    .filter(Filter.lowercase())
    .filter(Filter.ascii_fold())
    .filter(Filter.stopword("english"))
    .filter(Filter.stemmer("english"))
    .build()
)
_RARE = 20  # passages
# The postings that are read to find candidates: a share of the passages, or a count if it is more.
_POSTINGS_SHARE = 0.01
_POSTINGS_COUNT = 10_000
_ABBREVIATION = re.compile(r"(?<![\w-])[A-Z]{3,6}(?![\w-])")
_QUANTITY = re.compile(r"(?:1[5-9]|20)\d\ds?|\d{2,3}00|\d+(?:st|nd|rd|th)")  # 1990s, 3000, 21st
_COMPOUND = re.compile(r"[a-z0-9]++(?:[-_./\u2010-\u2013][a-z0-9]++)*+")


def identifiers(text: str) -> list[str]:
    """Part numbers and the like, without their punctuation: "KT-4471" gives "kt4471"."""
    compounds = (word for word in _COMPOUND.findall(text.lower()) if not word.isalpha())
    joined = (re.sub("[^a-z0-9]", "", word) for word in compounds)
    return [word for word in joined if 4 <= len(word) <= 60 and not word.isalpha()]


def write(texts: Iterable[str], path: Path) -> None:
    builder = tantivy.SchemaBuilder()
    builder.add_unsigned_field("id", indexed=True, fast=True)
    builder.add_text_field("words", tokenizer_name="words", index_option="freq")
    builder.add_text_field("identifiers", tokenizer_name="raw", index_option="freq")
    path.mkdir()
    try:
        index = tantivy.Index(builder.build(), str(path))
        index.register_tokenizer("words", _ANALYZER)
        writer = index.writer(_WRITER_BYTES, num_threads=1)
        for number, text in enumerate(texts):
            document = tantivy.Document(words=text, identifiers=identifiers(text))
            document.add_unsigned("id", number)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()
    except ValueError as error:
        raise SearchIndexError(f"Cannot write {one_line(path)}; is the disk full?") from error
    for file in path.iterdir():
        if file.name.startswith("."):  # a writer's own files, which `cp *` would leave behind
            file.unlink()
    (path / "meta.json").chmod(path.stat().st_mode & 0o666)  # Tantivy ignores the umask


class Keywords:
    """Memory-mapped. Any number of threads may search it."""

    def __init__(self, path: Path) -> None:
        try:
            if all(os.access(place, os.W_OK) for place in (path, *path.glob(".*.lock"))):
                self._open(path)
                return
            # Tantivy takes a lock beside the files, so a read-only index is opened through links.
            with tempfile.TemporaryDirectory() as links:
                for file in path.glob("[!.]*"):
                    Path(links, file.name).symlink_to(file.absolute())
                self._open(Path(links))
        except ValueError as error:
            raise damaged(path, "Tantivy cannot read it") from error

    def __len__(self) -> int:
        return self._searcher.num_docs

    def search(self, question: str, k: int, nearest: Iterable[int] = ()) -> dict[int, float]:
        """Up to k passages by id, each with how much better it matches than those left out.

        The unit is the BM25 score of a passage of average length that holds each term once.

        In a large index, scoring every passage that holds a common term would take most of the
        time. There only the best by the rarest terms are scored, and those in `nearest`.
        """
        terms = [("words", word) for word in _ANALYZER.analyze(question)]
        terms += [("identifiers", identifier) for identifier in identifiers(question)]
        counts = {term: self._searcher.doc_freq(*term) for term in terms}
        counts = {term: count for term, count in counts.items() if count}
        if not counts:
            return {}
        rarest = self._rarest(counts)
        if self._can_select and len(rarest) < len(counts):
            hits = self._best(counts, k, among=[*self._best(rarest, k), *nearest])
        else:
            hits = self._best(counts, k)
        floor = min(hits.values()) if len(hits) == k else 0
        unit = sum(map(self._idf, counts.values()))
        return {number: (score - floor) / unit for number, score in hits.items()}

    def exact_matches(self, question: str) -> list[list[int]]:
        """For each rare identifier or abbreviation in the question, the passages that hold it."""
        terms = [("identifiers", x) for x in identifiers(question) if not _QUANTITY.fullmatch(x)]
        is_shouted = question.isupper() and " " in question
        capitals = "" if is_shouted else " ".join(_ABBREVIATION.findall(question))
        terms += [("words", word) for word in _ANALYZER.analyze(capitals)]
        rare = (term for term in terms if 0 < self._searcher.doc_freq(*term) <= _RARE)
        return [list(self._best([term], _RARE)) for term in rare]

    def _rarest(self, counts: dict[tuple[str, str], int]) -> list[tuple[str, str]]:
        """As many terms as the budget of postings allows, and at least one."""
        budget = max(_POSTINGS_COUNT, _POSTINGS_SHARE * len(self))
        terms = sorted(counts, key=counts.__getitem__)
        totals = list(accumulate(counts[term] for term in terms))
        return terms[: max(1, bisect(totals, budget))]

    def _best(
        self, terms: Iterable[tuple[str, str]], k: int, among: list[int] | None = None
    ) -> dict[int, float]:
        """BM25 scores by id. A term is a field's name and a value."""
        clauses = [(Occur.Should, Query.term_query(self._schema, *term, "freq")) for term in terms]
        if among is not None:
            clauses.append((Occur.Must, self._selection(among)))
        found = self._searcher.search(Query.boolean_query(clauses), k, count=False).hits
        hits = [(score, address) for score, address in found if score > 0]
        ids = self._searcher.fast_field_values("id", [address for _, address in hits])
        return {int(number or 0): score for number, (score, _) in zip(ids, hits, strict=True)}

    def _selection(self, ids: list[int]) -> Query:
        """Matches these passages, and adds no score. A term set query would scan every id."""
        terms = (Query.term_query(self._schema, "id", number, "basic") for number in ids)
        union = Query.boolean_query([(Occur.Should, term) for term in terms])
        return Query.const_score_query(union, 0)

    def _idf(self, count: int) -> float:
        return math.log(1 + (len(self) - count + 0.5) / (count + 0.5))

    def _open(self, path: Path) -> None:
        index = tantivy.Index.open(str(path))
        index.config_reader(reload_policy="manual")
        self._schema, self._searcher = index.schema, index.searcher()
        self._can_select = self._searcher.doc_freq("id", 0) > 0  # an older index has no such term
