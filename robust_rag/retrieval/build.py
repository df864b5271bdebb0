"""Make an index from files, or bring one up to date."""

import logging
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, compress
from pathlib import Path

import numpy as np

from robust_rag.errors import InputError
from robust_rag.retrieval import embedding, format1, keywords, vectors
from robust_rag.retrieval import folder as layout
from robust_rag.retrieval.dense import Embedder, EmbedderLike, load_embedder
from robust_rag.retrieval.discovery import HIDDEN, OTHER_TYPE, Found, discover
from robust_rag.retrieval.folder import (
    FORMAT_VERSION,
    KEYWORDS,
    PASSAGES,
    UNFINISHED,
    VECTORS,
    Config,
    IndexedFile,
)
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER, EXACT_LIMIT, check_count
from robust_rag.retrieval.intake import Intake, take_in
from robust_rag.retrieval.locations import Located, decode, locate, real_path
from robust_rag.retrieval.passages import from_line, write_passages
from robust_rag.retrieval.readers import READERS
from robust_rag.retrieval.removal import removals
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
    removals: dict[str, str]
    """Each file whose passages were removed, with the reason."""
    skipped: dict[str, str]
    """Each path that was left out, with the reason."""
    passages: int
    """The size of the whole index now."""


def build_index(
    paths: StrPath | Iterable[StrPath],
    folder: StrPath,
    *,
    embedder: EmbedderLike | None = None,
    remove: StrPath | Iterable[StrPath] = (),
    prune: bool = False,
    exact_limit: int | None = None,
    device: str = "auto",
) -> Report:
    """Bring the index in `folder`, which is made if need be, in line with these files and folders.

    Folders that are not named, and those that are missing or empty, keep their passages. The index
    changes in one step at the end, and a run that is interrupted resumes when it is repeated.

    Args:
        embedder: A sentence-transformers model's Hub id or folder. By default, the index's own.
        remove: Files and folders whose passages to remove. They need not exist.
        prune: Also remove the passages of deleted files that were named one by one.
        exact_limit: The most passages to search exactly. The index remembers it.
        device: Where the embedding model runs, such as "cpu" or "cuda:1".
    """
    if exact_limit is not None:
        check_count("exact_limit", exact_limit, least=0)
    folder = real_path(folder)
    unwanted = [_path_to_remove(path) for path in _listed(remove)]
    found = discover(_listed(paths), folder, unwanted)
    _log_skipped(found.skipped)
    if not found.files and not ((prune or unwanted) and layout.is_index(folder)):
        hint = " To drop an emptied folder's passages, name it with --remove."
        types = f"Found no file to index. The types are {', '.join(READERS)}."
        raise InputError(types + hint if layout.is_index(folder) else types)
    with layout.writing(folder) as old:
        load = cache(partial(_embedder, embedder, old, device))  # not called if nothing has changed
        if embedder is not None:
            load()
        indexed = _indexed_files(folder, old, found, unwanted)
        with (folder / UNFINISHED / PASSAGES).open("wb") as out:
            intake = take_in(found.files, indexed, folder, load, out)
        unreadable = {found.files[p].shown.as_posix(): why for p, why in intake.unreadable.items()}
        _log_skipped(unreadable)
        removed = removals(indexed, found, intake, unwanted, prune)
        if not (intake.added or intake.unchanged or removed or (old and (prune or unwanted))):
            raise InputError("None of the files could be indexed.")
        kept = _kept(indexed, intake, removed)
        limit = (old.exact_limit if old else EXACT_LIMIT) if exact_limit is None else exact_limit
        files_differ = bool(intake.added) or kept != [file.record for file in indexed]
        is_current = old and (old.format_version, old.exact_limit) == (FORMAT_VERSION, limit)
        if files_differ or not is_current:
            _rewrite(folder, old, indexed, kept, list(intake.added.values()), load, limit)
    updated = len(intake.added.keys() & {file.path for file in indexed})
    sources = {file.path: decode(file.record.source).as_posix() for file in indexed}
    return Report(
        added=len(intake.added) - updated,
        updated=updated,
        unchanged=len(intake.unchanged),
        removed=len(removed),
        removals={sources[path]: reason for path, reason in removed.items()},
        skipped=found.skipped | unreadable,
        passages=sum(file.passages for file in [*kept, *intake.added.values()] if file),
    )


def _listed(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _path_to_remove(path: StrPath) -> Path:
    if not os.fspath(path):  # it would mean the working folder
        raise InputError("A path to remove is empty.")
    return real_path(path)


def _log_skipped(skipped: dict[str, str]) -> None:
    """A folder may hold thousands of pictures, so the expected kinds are only counted."""
    counts: Counter[str] = Counter()
    for path, reason in skipped.items():
        if reason == HIDDEN:
            counts["hidden"] += 1
        elif reason == OTHER_TYPE:
            counts[Path(path).suffix.lower() or "no suffix"] += 1
        else:
            log.warning("Skipped %s: %s.", one_line(path), one_line(reason))
    if counts:
        kinds = ", ".join(f"{kind} ({count})" for kind, count in counts.most_common())
        log.warning("Left out: %s.", one_line(kinds))


def _embedder(wanted: EmbedderLike | None, old: Config | None, device: str) -> Embedder:
    if old:
        return embedding.load_recorded(old.embedder, wanted, device)
    return load_embedder(wanted or DEFAULT_EMBEDDER, device)


def _indexed_files(
    folder: Path, old: Config | None, found: Found, unwanted: list[Path]
) -> list[Located]:
    if old is None:
        records = []
    elif old.format_version == 1:
        records = format1.migrate_files(folder, old)
    else:
        records = layout.read_files(folder, old, IndexedFile)
    indexed = locate(records, folder, [*found.named, *unwanted])
    for path in unwanted:
        if not path.exists() and not any(file.path.is_relative_to(path) for file in indexed):
            raise InputError(f"Cannot remove {one_line(path)}: the index holds nothing from there.")
    return indexed


def _kept(
    indexed: list[Located], intake: Intake, removed: dict[Path, str]
) -> list[IndexedFile | None]:
    """For each indexed file, its record from now on, or None if its passages go."""
    last = {file.path: file for file in indexed}  # a new link can make two records one file
    kept: list[IndexedFile | None] = []
    for file in indexed:
        goes = file.path in removed or file.path in intake.added or file is not last[file.path]
        kept.append(None if goes else intake.unchanged.get(file.path, file.record))
    return kept


def _rewrite(
    folder: Path,
    old: Config | None,
    indexed: list[Located],
    kept: list[IndexedFile | None],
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

    index, lines = vectors.empty(width), _lines(work)
    if old:
        previous = layout.data_folder(folder, old)
        stays = np.array([file is not None for file in kept], bool)
        keep = np.repeat(stays, np.array([file.record.passages for file in indexed], int))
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
    keywords.write((from_line(line).embedded for line in _lines(data)), data / KEYWORDS)
    layout.write_files(data, [*filter(None, kept), *added])
    generation = old.generation + 1 if old else 1
    config = Config(
        generation=generation, passages=index.ntotal, exact_limit=exact_limit, embedder=card
    )
    layout.commit(folder, data, config)


def _lines(data: Path) -> Iterator[bytes]:
    with (data / PASSAGES).open("rb") as file:
        yield from file
