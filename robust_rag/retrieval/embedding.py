"""Embed an index's passages with the right model, and keep the work done so far."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from robust_rag.errors import ModelError, SearchIndexError
from robust_rag.journal import digest
from robust_rag.retrieval.dense import Embedder, EmbedderLike, Encoder, Vectors, load_embedder
from robust_rag.retrieval.folder import ModelCard

BATCH = 2048
_STEP = 128  # texts between two moves of the progress bar
_PROBE = "Seven quiet owls crossed the Danube in 1896, carrying maps, salt and a broken violin."
_SAME = 0.995  # a cosine that leaves room for other hardware and half precision


def describe(embedder: Embedder) -> ModelCard:
    [vector] = checked(embedder.documents([_PROBE]), embedder)
    prefixes = embedder.prefixes if isinstance(embedder, Encoder) else ("", "")
    return ModelCard(
        name=embedder.name,
        probe_text=_PROBE,
        probe_vector=vector.tolist(),
        prefixes=prefixes,
        revision=getattr(embedder, "revision", None),
    )


def load_recorded(card: ModelCard, wanted: EmbedderLike | None, device: str) -> Embedder:
    """The model that made an index, at the commit and with the prefixes that it had then."""
    embedder: Embedder
    if card.revision and (wanted or card.name) == card.name:
        embedder = Encoder(card.name, device, card.revision)
    else:
        embedder = load_embedder(wanted or card.name, device)
    if isinstance(embedder, Encoder):
        embedder = embedder.with_prefixes(card.prefixes)
    _require_same(embedder, card)
    return embedder


def _require_same(embedder: Embedder, card: ModelCard) -> None:
    """Judged by its vectors: a model may move to another folder, or change under its name."""
    [vector] = embedder.documents([card.probe_text])
    if len(vector) == len(card.probe_vector) and vector @ np.array(card.probe_vector) >= _SAME:
        return
    other = "which has changed since" if embedder.name == card.name else f"not {embedder.name!r}"
    raise SearchIndexError(
        f"The index was made with the embedding model {card.name!r}, {other}. "
        "Use the model that made it, or build a new index in another folder."
    )


def checked(vectors: Vectors, embedder: Embedder) -> Vectors:
    if not np.isfinite(vectors).all():
        raise ModelError(f"The embedding model {embedder.name!r} gave a vector that is not finite.")
    return np.ascontiguousarray(vectors, dtype=np.float32)


def embed(texts: Iterable[str], count: int, embedder: Embedder, work: Path) -> list[Path]:
    """Write the vectors to files in `work`. A batch that an earlier run wrote is not redone."""
    model, files, texts = describe(embedder).model_dump(), [], iter(texts)
    with tqdm(desc="Embedding", total=count, mininterval=1.0) as bar:
        while batch := list(islice(texts, BATCH)):
            path = work / f"{digest(model, batch)}.f32"
            files.append(path)
            vectors = np.empty((len(batch), len(model["probe_vector"])), np.float32)
            if path.is_file() and path.stat().st_size == vectors.nbytes:
                bar.update(len(batch))
                continue
            order = np.argsort([-len(text) for text in batch])  # like lengths need less padding
            for rows in np.split(order, range(_STEP, len(batch), _STEP)):
                vectors[rows] = checked(embedder.documents([batch[i] for i in rows]), embedder)
                bar.update(len(rows))
            path.write_bytes(vectors.tobytes())
    return files


def load(files: Iterable[Path], width: int) -> Iterator[Vectors]:
    return (np.fromfile(path, np.float32).reshape(-1, width) for path in files)
