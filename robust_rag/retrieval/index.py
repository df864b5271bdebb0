"""Search an index folder."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from robust_rag.errors import InputError, SearchIndexError
from robust_rag.forks import LongLock
from robust_rag.retrieval import embedding, vectors
from robust_rag.retrieval.dense import Embedder, EmbedderLike, Vectors
from robust_rag.retrieval.folder import (
    KEYWORDS,
    VECTORS,
    check_sizes,
    damaged,
    data_folder,
    read_config,
)
from robust_rag.retrieval.hits import DEFAULT_K, Hit, check_count, checked_question
from robust_rag.retrieval.keywords import Keywords
from robust_rag.retrieval.passages import Passages
from robust_rag.retrieval.sections import Document
from robust_rag.retrieval.text import one_line

log = logging.getLogger(__name__)

_CANDIDATES = 20  # from each kind of search, or k if that is more
_KEYWORD_WEIGHT = 0.3  # chosen on the validation half of the handbook set
_EXACT_PLACES = 2  # at the top, for each rare identifier or abbreviation in the question


class Index:
    """An index as it stood when it was opened. Any number of threads may search it.

    Search is hybrid: passages are ranked by their cosine with the question plus a keyword score.

    Args:
        folder: Where `build_index` or `robust-rag index` wrote it.
        embedder: The embedding model that made it, if that has moved, or an `Embedder` to share.
            Otherwise the one that the index names is loaded at the first search.
        probes: How many lists of a compressed index to search. More is slower and misses less.
        hybrid: False ranks by the cosine alone.
        device: Where the embedding model runs, such as "cpu" or "cuda:1".
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        embedder: EmbedderLike | None = None,
        probes: int | None = None,
        hybrid: bool = True,
        device: str = "auto",
    ) -> None:
        if probes is not None:
            check_count("probes", probes)
        self.folder = Path(folder).expanduser()
        self._wanted, self._probes = embedder, probes
        self._hybrid, self._device = hybrid, device
        self._loading = LongLock()
        self._loaded: Embedder | None = None
        while True:
            self._config = read_config(self.folder)
            try:
                self._open()
                return
            except (SearchIndexError, FileNotFoundError):
                if read_config(self.folder) == self._config:  # else a writer has just replaced it
                    raise

    def __len__(self) -> int:
        return self._config.passages

    @property
    def exact(self) -> bool:
        """False for a compressed index, whose search is approximate."""
        return vectors.is_exact(self._vectors)

    def passages(self) -> Iterator[Document]:
        return (self._passages[number] for number in range(len(self)))

    def search(self, question: str, k: int = DEFAULT_K) -> list[Hit]:
        """The k passages that best match the question, best first, or all if there are fewer."""
        return self.search_batch([question], k)[0]

    def search_batch(self, questions: Sequence[str], k: int = DEFAULT_K) -> list[list[Hit]]:
        """`search` for many questions together, in order."""
        check_count("k", k)
        if isinstance(questions, str):
            raise InputError("search_batch takes a list of questions; for one, use search.")
        questions = [checked_question(question) for question in questions]
        if not questions or not len(self):
            return [[] for _ in questions]
        queries = embedding.checked(self.embedder.queries(questions), self.embedder)
        scores, ids = vectors.search(self._vectors, queries, max(k, _CANDIDATES), self._probes)
        nearest = map(dict, map(zip, ids.tolist(), scores.tolist()))
        return [self._best(*row, k) for row in zip(questions, queries, nearest, strict=True)]

    def __deepcopy__(self, _: object) -> "Index":
        return self  # it never changes

    def _best(self, question: str, query: Vectors, cosines: dict[int, float], k: int) -> list[Hit]:
        """`cosines` holds the nearest passages, by id."""
        matches: dict[int, float] = {}
        groups: list[list[int]] = []
        if self._keywords is not None:
            matches = self._keywords.search(question, max(k, _CANDIDATES), nearest=cosines)
            groups = self._keywords.exact_matches(question)
        further = sorted(set(matches).union(*groups).difference(cosines))
        cosines |= zip(further, vectors.cosines(self._vectors, query, further), strict=True)

        def rank(ids: Iterable[int]) -> list[int]:
            return sorted(ids, key=lambda i: -cosines[i] - _KEYWORD_WEIGHT * matches.get(i, 0))

        exact = {number for group in groups for number in rank(group)[:_EXACT_PLACES]}
        best = [*rank(sorted(exact)), *rank(i for i in cosines if i not in exact)][:k]
        return [Hit(**self._passages[number]._asdict(), score=cosines[number]) for number in best]

    def _open(self) -> None:
        check_sizes(self.folder, self._config)
        data = data_folder(self.folder, self._config)
        self._vectors = vectors.read(data / VECTORS, self._config, mapped=True)
        self._passages = Passages(data)
        if len(self._passages) != len(self):
            raise damaged(data, "its passages do not fit the config")
        self._keywords = None
        if self._hybrid and self._config.format_version == 1:
            name = one_line(self.folder)
            log.warning("%s has no keyword index. Run `robust-rag index` on it to add one.", name)
        elif self._hybrid:
            self._keywords = Keywords(data / KEYWORDS)

    @property
    def embedder(self) -> Embedder:
        """The embedding model, which loads at first use."""
        with self._loading:
            if self._loaded is None:
                card = self._config.embedder
                self._loaded = embedding.load_recorded(card, self._wanted, self._device)
            return self._loaded
