"""Sentence embeddings, and exact search over them with FAISS."""

from collections.abc import Sequence

import faiss
import numpy as np
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

from robust_rag.errors import ModelError

Vectors = NDArray[np.float32]


class Encoder:
    """Texts to unit vectors, so that an inner product is a cosine."""

    def __init__(self, model: str) -> None:
        try:
            self._model = SentenceTransformer(model)
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(f"Cannot load the embedding model {model!r}: {cause}") from error

    def __call__(self, texts: Sequence[str]) -> Vectors:
        vectors = self._model.encode(
            list(texts), normalize_embeddings=True, show_progress_bar=False
        )
        return np.asarray(vectors, dtype=np.float32)


def nearest(queries: Vectors, corpus: Vectors, k: int) -> list[list[int]]:
    """For each query, the positions of up to k corpus vectors, nearest first."""
    index = faiss.IndexFlatIP(corpus.shape[1])
    index.add(corpus)
    _, positions = index.search(queries, min(k, len(corpus)))  # more would be padded with -1
    return positions.tolist()
