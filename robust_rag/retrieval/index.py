"""Search an index folder."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path

from robust_rag.errors import InputError, SearchIndexError
from robust_rag.retrieval import embedding, vectors
from robust_rag.retrieval.dense import Embedder, EmbedderLike, load_embedder
from robust_rag.retrieval.folder import VECTORS, check_sizes, damaged, data_folder, read_config
from robust_rag.retrieval.hits import DEFAULT_K, Hit, check_count, checked_question
from robust_rag.retrieval.passages import Passages


class Index:
    """An index as it stood when it was opened. Any number of threads may search it.

    Args:
        folder: Where `build_index` or `robust-rag index` wrote it.
        embedder: The embedding model that made it, if that has moved, or an `Embedder` to share.
            Otherwise the one that the index names is loaded at the first search.
        probes: How many lists of a compressed index to search. More is slower and misses less.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        embedder: EmbedderLike | None = None,
        probes: int | None = None,
    ) -> None:
        if probes is not None:
            check_count("probes", probes)
        self.folder = Path(folder).expanduser()
        self._wanted, self._probes = embedder, probes
        self._loading = threading.Lock()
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

    def search(self, question: str, k: int = DEFAULT_K) -> list[Hit]:
        """The k passages nearest the question, best first, or all if there are fewer."""
        return self.search_batch([question], k)[0]

    def search_batch(self, questions: Sequence[str], k: int = DEFAULT_K) -> list[list[Hit]]:
        """`search` for many questions together, in order."""
        check_count("k", k)
        if isinstance(questions, str):
            raise InputError("search_batch takes a list of questions; for one, use search.")
        questions = [checked_question(question) for question in questions]
        if not questions or not len(self):
            return [[] for _ in questions]
        queries = embedding.checked(self._embedder.queries(questions), self._embedder)
        scores, ids = vectors.search(self._vectors, queries, k, self._probes)
        return [
            [Hit(**self._passages[i]._asdict(), score=s) for s, i in zip(*row, strict=True)]
            for row in zip(scores.tolist(), ids.tolist(), strict=True)
        ]

    def __deepcopy__(self, _: object) -> "Index":
        return self  # it never changes

    def _open(self) -> None:
        check_sizes(self.folder, self._config)
        data = data_folder(self.folder, self._config)
        self._vectors = vectors.read(data / VECTORS, self._config, mapped=True)
        self._passages = Passages(data)
        if len(self._passages) != len(self):
            raise damaged(data, "its passages do not fit the config")

    @property
    def _embedder(self) -> Embedder:
        with self._loading:
            if self._loaded is None:
                embedder = load_embedder(self._wanted or self._config.embedder.name)
                embedding.require_same(embedder, self._config.embedder)
                self._loaded = embedder
            return self._loaded
