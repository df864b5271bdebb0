"""Make an index from files, or bring one up to date."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, compress
from pathlib import Path

import numpy as np

from robust_rag.errors import InputError
from robust_rag.retrieval import embedding, vectors
from robust_rag.retrieval import folder as layout
from robust_rag.retrieval.dense import Embedder, EmbedderLike, load_embedder
from robust_rag.retrieval.discovery import Found, discover
from robust_rag.retrieval.folder import PASSAGES, UNFINISHED, VECTORS, Config, IndexedFile
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER, EXACT_LIMIT, check_count
from robust_rag.retrieval.intake import file_path, is_gone, take_in
from robust_rag.retrieval.passages import from_line, write_passages
from robust_rag.retrieval.readers import READERS
from robust_rag.retrieval.text import one_line

log = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Report:
    """What `build_index` did, in files."""

    added: int
    updated: int
    unchanged: int
    removed: int
    skipped: dict[str, str]
    """Each path that could not be indexed, with the reason."""
    passages: int
    """The size of the whole index now."""


def build_index(
    paths: StrPath | Iterable[StrPath],
    folder: StrPath,
    *,
    embedder: EmbedderLike | None = None,
    prune: bool = False,
    exact_limit: int | None = None,
) -> Report:
    """Add files, and the files under folders, to the index in `folder`, which is made if need be.

    A file that is already there is left alone, or replaced if it has changed. The index changes
    in one step at the end, and a run that is interrupted resumes when it is repeated.

    Args:
        embedder: A sentence-transformers model's Hub id or folder. By default, the index's own.
        prune: Also remove the passages of files that no longer exist.
        exact_limit: The most passages to search exactly. The index remembers it.
    """
    if exact_limit is not None:
        check_count("exact_limit", exact_limit, least=0)
    found = discover([paths] if isinstance(paths, str | os.PathLike) else paths)
    _tell(found)
    folder = Path(folder).expanduser().resolve()
    if not found.files and not (prune and layout.is_index(folder)):
        raise InputError(f"Found no file to index. The types are {', '.join(READERS)}.")
    with layout.writing(folder) as old:
        load = cache(partial(_embedder, embedder, old))  # not called if nothing has changed
        if embedder is not None:
            load()
        indexed = layout.read_files(folder, old) if old else []
        with (folder / UNFINISHED / PASSAGES).open("wb") as out:
            intake = take_in(found.files, indexed, folder, load, out)
        _tell(Found(skipped=intake.skipped))
        gone = {f.path for f in indexed if is_gone(f.path, folder)} - intake.outdated
        if gone and not prune:
            log.warning(
                "Indexed files that no longer exist: %d, such as %s. --prune removes them.",
                len(gone),
                one_line(file_path(min(gone), folder)),
            )
        dropped = intake.outdated | gone if prune else intake.outdated
        limit = (old.exact_limit if old else EXACT_LIMIT) if exact_limit is None else exact_limit
        if intake.added or dropped or (old and limit != old.exact_limit):
            _rewrite(folder, old, indexed, dropped, intake.added, load, limit)
        elif not (intake.unchanged or (old and prune)):
            raise InputError("None of the files could be indexed.")
    updated = sum(file.path in dropped for file in intake.added)
    return Report(
        added=len(intake.added) - updated,
        updated=updated,
        unchanged=intake.unchanged,
        removed=len(dropped) - updated,
        skipped=found.skipped | intake.skipped,
        passages=sum(f.passages for f in indexed if f.path not in dropped)
        + sum(f.passages for f in intake.added),
    )


def _tell(found: Found) -> None:
    for path, reason in found.skipped.items():
        log.warning("Skipped %s: %s.", one_line(path), one_line(reason))
    if found.left_out:
        kinds = ", ".join(f"{kind} ({count})" for kind, count in found.left_out.most_common())
        log.warning("Left out: %s.", one_line(kinds))


def _embedder(wanted: EmbedderLike | None, old: Config | None) -> Embedder:
    embedder = load_embedder(wanted or (old.embedder.name if old else DEFAULT_EMBEDDER))
    if old:
        embedding.require_same(embedder, old.embedder)
    return embedder


def _rewrite(
    folder: Path,
    old: Config | None,
    indexed: list[IndexedFile],
    dropped: set[str],
    added: list[IndexedFile],
    load: Callable[[], Embedder],
    exact_limit: int,
) -> None:
    """Commit a generation with the old passages that stay, and then the new ones."""
    work, count = folder / UNFINISHED, sum(file.passages for file in added)
    card = old.embedder if old else embedding.describe(load())
    width, batches = len(card.probe_vector), []
    if added:
        texts = (from_line(line).embedded for line in _lines(work))
        batches = embedding.embed(texts, count, load(), work)
        card = card.model_copy(update={"name": load().name})  # the model may have moved

    stays = [file.path not in dropped for file in indexed]
    index, lines = vectors.empty(width), _lines(work)
    if old:
        previous = layout.data_folder(folder, old)
        keep = np.repeat(np.array(stays, bool), np.array([f.passages for f in indexed], int))
        index = vectors.read(previous / VECTORS, old, mapped=False)
        vectors.retain(index, keep)
        lines = chain(compress(_lines(previous), keep), lines)
    if index.ntotal + count > exact_limit:
        log.info("Compressing the index.")
    index = vectors.extend(index, partial(embedding.load, batches, width), count, exact_limit)

    data = work / "data"
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir()
    vectors.write(index, data / VECTORS)
    if write_passages(data, lines) != index.ntotal:
        raise layout.damaged(folder, "it does not hold one passage for each vector")
    layout.write_files(data, [*compress(indexed, stays), *added])
    generation = old.generation + 1 if old else 1
    config = Config(
        generation=generation, passages=index.ntotal, exact_limit=exact_limit, embedder=card
    )
    layout.commit(folder, data, config)


def _lines(data: Path) -> Iterator[bytes]:
    with (data / PASSAGES).open("rb") as file:
        yield from file
