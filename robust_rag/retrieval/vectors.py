"""The FAISS index, in which a vector's id is its position.

A small one is flat, and its search exact. A large one sorts the vectors into 2 sqrt(n) lists by
k-means, keeps one byte for each dimension, and searches the lists nearest the query.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import faiss
import numpy as np
from numpy.typing import NDArray

from robust_rag.errors import SearchIndexError
from robust_rag.retrieval.dense import Vectors
from robust_rag.retrieval.folder import Config, damaged
from robust_rag.retrieval.text import one_line

FaissIndex: TypeAlias = Any  # FAISS's type stubs lack much of what its indexes have
Batches = Callable[[], Iterable[Vectors]]
"""Gives the same vectors each time, a few at once."""

_POINTS_PER_LIST = 40  # for training; FAISS warns below 39
_DEVIATIONS = 6  # of one coordinate of a random unit vector
_BATCH = 4096


def read(path: Path, config: Config, *, mapped: bool) -> FaissIndex:
    """A mapped index opens at once and shares its memory, but must never be changed."""
    try:
        index = faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC if mapped else 0)
    except RuntimeError as error:
        raise damaged(path, f"FAISS {faiss.__version__} cannot read it") from error
    if (index.ntotal, index.d) != (config.passages, len(config.embedder.probe_vector)):
        raise damaged(path, "it does not fit the config")
    if mapped and isinstance(index, faiss.IndexIVF):
        index.make_direct_map()  # for `cosines`
    return index


def write(index: FaissIndex, path: Path) -> None:
    with path.open("wb") as file:  # so that a full disk is an OSError, even in the last bytes
        try:
            faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))  # type: ignore[attr-defined]
        except RuntimeError as error:
            raise SearchIndexError(f"Cannot write {one_line(path)}; is the disk full?") from error


def is_exact(index: FaissIndex) -> bool:
    return not isinstance(index, faiss.IndexIVF)


def empty(width: int) -> FaissIndex:
    return faiss.IndexFlatIP(width)


def retain(index: FaissIndex, keep: NDArray[np.bool_]) -> None:
    """Remove the other vectors, and close the gaps in the ids."""
    if keep.all():
        return
    index.remove_ids(np.flatnonzero(~keep))
    if not is_exact(index):  # a flat index renumbers itself
        renumbered = np.cumsum(keep) - 1
        for number in range(index.nlist):
            if size := index.invlists.list_size(number):
                ids = faiss.rev_swig_ptr(index.invlists.get_ids(number), size)
                ids[:] = renumbered[ids]


def extend(index: FaissIndex, new: Batches, count: int, exact_limit: int) -> FaissIndex:
    """Add `count` vectors, to this index or, if they outgrow it, to one that replaces it."""
    total = index.ntotal + count
    lists = max(1, min(round(2 * math.sqrt(total)), total // _POINTS_PER_LIST))
    batches = new()
    if total <= exact_limit:
        if not is_exact(index):
            batches, index = chain(_stored(index), batches), empty(index.d)
        # Growing by doubling would take up to twice the memory.
        index.codes.resize(total * index.code_size)
        index.codes.resize(index.ntotal * index.code_size)
    elif is_exact(index) or lists >= 2 * index.nlist:
        larger = _trained(_sample(chain(_stored(index), new()), total, lists, index.d), lists)
        batches, index = chain(_stored(index), batches), larger
    for batch in batches:
        index.add(batch)
    return index


def search(
    index: FaissIndex, queries: Vectors, k: int, probes: int | None = None
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Scores and ids, each (queries, min(k, size)), best first. The index is not empty."""
    k = min(k, index.ntotal)
    if is_exact(index):
        return index.search(queries, k)
    probes = min(probes or max(64, index.nlist // 32), index.nlist)
    params = faiss.SearchParametersIVF()
    params.nprobe = probes
    scores, ids = index.search(queries, k, params=params)
    short = (ids < 0).any(axis=1)  # FAISS pads with -1 where the lists held fewer than k
    if short.any() and probes < index.nlist:
        scores[short], ids[short] = search(index, queries[short], k, 4 * probes)
    return scores, ids


def cosines(index: FaissIndex, query: Vectors, ids: list[int]) -> list[float]:
    """The query's cosine with each of these vectors."""
    return (index.reconstruct_batch(np.array(ids, np.int64)) @ query).tolist() if ids else []


def _stored(index: FaissIndex) -> Iterator[Vectors]:
    if not is_exact(index):
        index.make_direct_map()
    for start in range(0, index.ntotal, _BATCH):
        yield index.reconstruct_batch(np.arange(start, min(start + _BATCH, index.ntotal)))


def _sample(batches: Iterable[Vectors], total: int, lists: int, width: int) -> Vectors:
    """Drawn from all the batches, since the first may all be on one subject."""
    size = min(total, lists * _POINTS_PER_LIST)
    chosen = np.sort(np.random.default_rng(0).choice(total, size, replace=False))
    sample, start = np.empty((size, width), np.float32), 0
    for batch in batches:
        first, last = np.searchsorted(chosen, [start, start + len(batch)])
        sample[first:last] = batch[chosen[first:last] - start]
        start += len(batch)
    return sample


def _trained(sample: Vectors, lists: int) -> FaissIndex:
    width = sample.shape[1]
    centres = faiss.IndexFlatIP(width)
    index = faiss.IndexIVFScalarQuantizer(
        centres, width, lists, faiss.ScalarQuantizer.QT_8bit_uniform, faiss.METRIC_INNER_PRODUCT
    )
    index.cp.min_points_per_centroid = 1  # no warning for a tiny index
    faiss.Clustering(width, lists, index.cp).train(sample, centres)
    index.train(sample[:: 1 + len(sample) // _BATCH])  # the byte's range; FAISS copies its input
    # A range fitted to today's documents would clip later ones on other subjects.
    low, span = faiss.vector_to_array(index.sq.trained)
    reach = max(-low, low + span, _DEVIATIONS / math.sqrt(width))
    faiss.copy_array_to_vector(np.array([-reach, 2 * reach], np.float32), index.sq.trained)
    return index
