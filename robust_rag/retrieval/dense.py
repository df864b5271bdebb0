"""Sentence embeddings, and exact search over them with FAISS."""

import copy
import os
import platform
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, Self, TypeAlias, runtime_checkable

if platform.system() == "Darwin":
    # There, torch crashes if FAISS has loaded its own copy of OpenMP first.
    import torch  # noqa: F401

import faiss
import numpy as np
from numpy.typing import NDArray

from robust_rag.errors import InputError, ModelError
from robust_rag.forks import BriefLock
from robust_rag.revisions import loaded_commit, revision_for

Vectors = NDArray[np.float32]

_DOCUMENT_PROMPTS = ("document", "passage", "corpus")  # the names that `encode_document` tries
_BGE_QUERY = "Represent this sentence for searching relevant passages: "
# Models that were trained with a prefix for queries and one for passages, and do not declare them.
_PREFIXES = {
    r"(?:^|[-_])e5[-_](?:small|base|large)(?!.*instruct)": ("query: ", "passage: "),
    r"bge-(?:small|base|large)-en": (_BGE_QUERY, ""),
    r"nomic-embed-text": ("search_query: ", "search_document: "),
}


@runtime_checkable
class Embedder(Protocol):
    """What a retriever needs of an embedding model. Vectors are float32 rows of length 1."""

    name: str
    """What an index records, to load the model again."""

    def queries(self, texts: Sequence[str]) -> Vectors: ...

    def documents(self, texts: Sequence[str]) -> Vectors: ...

    def fits(self, texts: Sequence[str]) -> list[bool]:
        """Whether the model reads each document to its end."""


EmbedderLike: TypeAlias = str | os.PathLike[str] | Embedder
"""A sentence-transformers model's Hub id or folder, or an `Embedder`."""


class Encoder:
    """Texts to unit vectors, so that an inner product is a cosine.

    Args:
        model: A sentence-transformers model's Hub id or folder.
        device: "auto" for CUDA or MPS if there is one, or else a device such as "cpu" or "cuda:1".
        revision: The model's branch, tag or commit. By default it is our pin, if there is one.
    """

    def __init__(self, model: str, device: str = "auto", revision: str | None = None) -> None:
        from sentence_transformers import SentenceTransformer  # imports torch

        try:
            self._model = SentenceTransformer(
                model,
                device=None if device == "auto" else device,
                revision=revision_for(model, revision),
            )
        except (OSError, ValueError, RuntimeError, AssertionError) as error:  # the last: no CUDA
            cause = str(error).strip().partition("\n")[0]
            place = "" if device == "auto" else f" on the device {device!r}"
            raise ModelError(
                f"Cannot load the embedding model {model!r}{place}: {cause}"
            ) from error
        self.name = str(Path(model).absolute()) if Path(model).is_dir() else model
        self.revision = loaded_commit(model, revision)
        self.prefixes = ("", "") if any(self._model.prompts.values()) else _prefixes(self.name)
        self._lock = BriefLock()  # each call writes its settings to the shared tokenizer

    def with_prefixes(self, prefixes: tuple[str, str]) -> Self:
        """The same loaded model, with other prefixes for queries and passages."""
        other = copy.copy(self)
        other.prefixes = prefixes
        return other

    def __call__(self, texts: Sequence[str]) -> Vectors:
        return self._encode(self._model.encode, texts)

    def queries(self, texts: Sequence[str]) -> Vectors:
        """With the model's prompt for queries, if it has one."""
        return self._encode(self._model.encode_query, [self.prefixes[0] + t for t in texts])

    def documents(self, texts: Sequence[str]) -> Vectors:
        """With the model's prompt for documents, if it has one."""
        return self._encode(self._model.encode_document, [self.prefixes[1] + t for t in texts])

    def fits(self, texts: Sequence[str]) -> list[bool]:
        """Whether each text is within the model's window, past which it is cut unannounced."""
        window, tokenizer = self._model.max_seq_length, self._model.tokenizer
        if not (texts and window and callable(tokenizer)):  # static embeddings have no window
            return [True] * len(texts)
        prompts = [self._model.prompts.get(name) or "" for name in _DOCUMENT_PROMPTS]
        prompted = [max(prompts, key=len) + self.prefixes[1] + text for text in texts]
        with self._lock:
            rows = tokenizer(prompted, truncation=False, padding=False, verbose=False)["input_ids"]
        return [len(row) <= window for row in rows]

    def _encode(self, encode: Callable[..., Any], texts: Sequence[str]) -> Vectors:
        with self._lock:
            vectors = encode(list(texts), normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, dtype=np.float32)


def _prefixes(model: str) -> tuple[str, str]:
    """By the model's name, which a folder in the Hub's cache has two levels up."""
    name = Path(model.partition(f"{os.sep}snapshots{os.sep}")[0]).name.lower()
    return next((pair for family, pair in _PREFIXES.items() if re.search(family, name)), ("", ""))


def load_embedder(embedder: EmbedderLike, device: str = "auto") -> Embedder:
    if isinstance(embedder, str | os.PathLike):
        return Encoder(os.path.expanduser(embedder), device)  # noqa: PTH111 (it may be a Hub id)
    if not isinstance(embedder, Embedder):
        raise InputError(
            f"embedder is of type {type(embedder).__name__}; give a sentence-transformers model's "
            "Hub id or folder, or a robust_rag.retrieval.dense.Embedder."
        )
    return embedder


def nearest(queries: Vectors, corpus: Vectors, k: int) -> list[list[int]]:
    """For each query, the positions of up to k corpus vectors, nearest first."""
    index = faiss.IndexFlatIP(corpus.shape[1])
    index.add(corpus)
    _, positions = index.search(queries, min(k, len(corpus)))  # more would be padded with -1
    return positions.tolist()
