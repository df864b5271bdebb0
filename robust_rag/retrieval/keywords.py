"""The BM25 index, in Tantivy. A passage's id is its position, as in the FAISS index."""

import math
import os
import re
import tempfile
from collections.abc import Iterable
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
    builder.add_unsigned_field("id", fast=True)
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

    def search(self, question: str, k: int) -> dict[int, float]:
        """Up to k passages by id, each with how much better it matches than those left out.

        The unit is the BM25 score of a passage of average length that holds each term once.
        """
        terms = [("words", word) for word in _ANALYZER.analyze(question)]
        terms += [("identifiers", identifier) for identifier in identifiers(question)]
        counts = {term: self._searcher.doc_freq(*term) for term in terms}
        counts = {term: count for term, count in counts.items() if count}
        if not counts:
            return {}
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

    def _best(self, terms: Iterable[tuple[str, str]], k: int) -> dict[int, float]:
        """BM25 scores by id. A term is a field's name and a value."""
        clauses = [(Occur.Should, Query.term_query(self._schema, *term, "freq")) for term in terms]
        hits = self._searcher.search(Query.boolean_query(clauses), k, count=False).hits
        ids = self._searcher.fast_field_values("id", [address for _, address in hits])
        return {int(number or 0): score for number, (score, _) in zip(ids, hits, strict=True)}

    def _idf(self, count: int) -> float:
        return math.log(1 + (len(self) - count + 0.5) / (count + 0.5))

    def _open(self, path: Path) -> None:
        index = tantivy.Index.open(str(path))
        index.config_reader(reload_policy="manual")
        self._schema, self._searcher = index.schema, index.searcher()
