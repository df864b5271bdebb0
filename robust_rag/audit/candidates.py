"""The pairs of statements that are alike enough to be worth the verifier's time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from robust_rag import disk
from robust_rag.audit.corpus import Corpus, Entry
from robust_rag.journal import digest
from robust_rag.progress import track
from robust_rag.retrieval import embedding, vectors
from robust_rag.retrieval.dense import Embedder, Vectors

_BATCH = 1024
_EXACT_LIMIT = 20_000
"""An exact search for every statement takes quadratic time."""
_SECTION_WEIGHT = 0.45
"""What a statement's headings count for beside its sentence. They often alone name its subject."""
_NEIGHBOURS = 24
_PAIRS_OF_A_STATEMENT = 3
_LEAST_COSINE = 0.6
_IN_ONE_DOCUMENT = 0.15
"""What is taken off the cosine of two statements of one document, which are alike anyway."""


def candidates(corpus: Corpus, embedder: Embedder, work: Path, most: int) -> list[tuple[int, int]]:
    """Indexes into the corpus's entries, the most alike first."""
    entries = corpus.entries
    if len(entries) < 2:
        return []
    texts = [text for entry in entries for text in (entry.sentence, entry.section)]
    known = _embedded(texts, embedder, work)
    points = np.stack([known[entry.sentence] for entry in entries]).astype(np.float32)
    points += _SECTION_WEIGHT * np.stack([known[entry.section] for entry in entries])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    searched = list(_without_many_copies(entries))
    index = vectors.extend(
        vectors.empty(points.shape[1]), lambda: [points[searched]], len(searched), _EXACT_LIMIT
    )

    cosines: dict[tuple[int, int], float] = {}
    starts = range(0, len(points), _BATCH)
    for start in track(starts, "Pairing statements", len(starts)):
        scores, ids = vectors.search(index, points[start : start + _BATCH], _NEIGHBOURS, None)
        rows = zip(scores.tolist(), np.take(searched, ids).tolist(), strict=True)
        for one, row in enumerate(rows, start):
            entry = entries[one]
            near = [
                (cosine - _IN_ONE_DOCUMENT * entry.shares_a_document(entries[other]), other)
                for cosine, other in zip(*row, strict=True)
                if cosine >= _LEAST_COSINE and not corpus.stand_together(entry, entries[other])
            ]
            for cosine, other in sorted(near, reverse=True)[:_PAIRS_OF_A_STATEMENT]:
                cosines[min(one, other), max(one, other)] = cosine
    return sorted(cosines, key=lambda pair: -cosines[pair])[:most]


def _without_many_copies(entries: Sequence[Entry]) -> Iterator[int]:
    """A sentence that stands on many pages would have only its own copies as neighbours."""
    copies: Counter[str] = Counter()
    for at, entry in enumerate(entries):
        copies[entry.sentence] += 1
        if copies[entry.sentence] <= _NEIGHBOURS // 3:
            yield at


def _embedded(texts: Sequence[str], embedder: Embedder, work: Path) -> dict[str, Vectors]:
    """Each batch is kept in a file of `work`, so that no text is embedded twice."""
    model = digest(
        embedder.name, getattr(embedder, "revision", None), getattr(embedder, "prefixes", None)
    )
    wanted = {digest(model, text)[:32]: text for text in texts}
    known: dict[str, Vectors] = {}
    for path in sorted(work.glob("*.safetensors")):
        kept = {wanted[key]: vector for key, vector in load_file(path).items() if key in wanted}
        known |= kept
        if not kept:
            path.unlink()
    waiting = sorted(
        (key for key in wanted if wanted[key] not in known), key=lambda k: len(wanted[k])
    )
    starts = range(0, len(waiting), _BATCH)
    for start in track(starts, "Embedding statements", len(starts)):
        keys = waiting[start : start + _BATCH]
        batch = [wanted[key] for key in keys]
        rows = embedding.checked(embedder.documents(batch), embedder).astype(np.float16)
        known |= zip(batch, rows, strict=True)
        with disk.replacing(work) as folder:
            save_file(dict(zip(keys, rows, strict=True)), folder / f"{digest(keys)}.safetensors")
    return known
