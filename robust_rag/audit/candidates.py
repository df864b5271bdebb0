"""The pairs of statements that are alike enough to be worth the verifier's time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from robust_rag import disk
from robust_rag.audit.corpus import SAME_WORDING, Corpus, Entry
from robust_rag.journal import digest
from robust_rag.progress import track
from robust_rag.retrieval import embedding, vectors
from robust_rag.retrieval.dense import Embedder, Vectors

_BATCH = 1024
_EXACT_LIMIT = 20_000
"""An exact search for every statement takes quadratic time."""
_SECTION_WEIGHT = 0.6
"""What a statement's headings count for beside its sentence. They often alone name its subject."""
_NEIGHBOURS = 24
_PAIRS_OF_A_STATEMENT = 3
_LEAST_COSINE = 0.45
_IN_ONE_DOCUMENT = 0.15
"""What is taken off the cosine of two statements of one document, which are alike anyway."""
_NEAREST = 9
_NEAR_COPY = 0.8
"""A higher cosine adds no more to a statement's density, so that its copies do not bury it."""


def candidates(corpus: Corpus, embedder: Embedder, work: Path, most: int) -> list[tuple[int, int]]:
    """Indexes into the corpus's entries, the likeliest to share a subject first.

    Pairs are ranked by their margin, as in bitext mining: their cosine, less the mean cosine of
    each to its nearest neighbours. By the cosine alone, a few crowded topics would take every
    place, and leave none for a reworded statement.
    """
    entries = corpus.entries
    if len(entries) < 2:
        return []
    texts = [text for entry in entries for text in (entry.sentence, entry.section)]
    known = _embedded(texts, embedder, work)
    cosines, neighbours = _nearest(entries, known)
    density = cosines[:, :_NEAREST].clip(0, _NEAR_COPY).mean(1).tolist()

    margins: dict[tuple[int, int], float] = {}
    for one, entry in enumerate(track(entries, "Pairing statements", len(entries))):
        row = zip(neighbours[one].tolist(), cosines[one].tolist(), strict=True)
        alike = {other: cosine for other, cosine in row if cosine >= _LEAST_COSINE}
        others = _beside_a_counterpart(entry, {at: entries[at] for at in alike}, known)
        near = []
        for other in alike.keys() - others:
            if not corpus.stand_together(entry, entries[other]):
                margin = alike[other] - (density[one] + density[other]) / 2
                margin -= _IN_ONE_DOCUMENT * entry.shares_a_document(entries[other])
                near.append((margin, other))
        for margin, other in sorted(near, reverse=True)[:_PAIRS_OF_A_STATEMENT]:
            margins[min(one, other), max(one, other)] = margin
    return sorted(margins, key=lambda pair: (-margins[pair], pair))[:most]


def _nearest(
    entries: Sequence[Entry], vectors_of: Mapping[str, Vectors]
) -> tuple[Vectors, NDArray[np.int_]]:
    """The cosines and the indexes of each entry's neighbours, each as (entries, neighbours)."""
    points = np.stack([vectors_of[entry.sentence] for entry in entries]).astype(np.float32)
    points += _SECTION_WEIGHT * np.stack([vectors_of[entry.section] for entry in entries])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    searched = np.fromiter(_without_many_copies(entries), int)
    index = vectors.extend(
        vectors.empty(points.shape[1]), lambda: [points[searched]], len(searched), _EXACT_LIMIT
    )
    starts = range(0, len(points), _BATCH)
    found = [
        vectors.search(index, points[start : start + _BATCH], _NEIGHBOURS, None)
        for start in track(starts, "Finding similar statements", len(starts))
    ]
    cosines, ids = map(np.concatenate, zip(*found, strict=True))
    return cosines, searched[ids]


def _beside_a_counterpart(
    entry: Entry, neighbours: Mapping[int, Entry], vectors_of: Mapping[str, Vectors]
) -> set[int]:
    """The neighbours whose document has a closer version of the entry, under headings as close.

    So two editions of a page are compared sentence by sentence, and a table row with its own new
    version and not with the next row. A neighbour with no counterpart of its own may still choose
    the entry.
    """
    elsewhere = {at: own for at, own in neighbours.items() if not entry.shares_a_document(own)}
    likeness = {at: entry.likeness(own) for at, own in elsewhere.items()}
    counterparts = [at for at in elsewhere if likeness[at] >= SAME_WORDING]
    if not counterparts:
        return set()
    section = vectors_of[entry.section].astype(np.float32)
    closeness = {at: section @ vectors_of[own.section] for at, own in elsewhere.items()}
    return {
        at
        for at, counterpart in product(elsewhere, counterparts)
        if likeness[counterpart] > likeness[at]
        and closeness[counterpart] >= closeness[at]
        and elsewhere[counterpart].shares_a_document(elsewhere[at])
    }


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
