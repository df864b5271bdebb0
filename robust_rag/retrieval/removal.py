"""Decide which indexed files lose their passages, and why.

A folder that is named is mirrored. Any other keeps its passages until the user names it for
removal, and so does one that is missing or empty, since it may be a share that is not mounted.
A folder that has only been renamed counts as named under its new name.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from robust_rag.retrieval import format1
from robust_rag.retrieval.discovery import Found, is_hidden
from robust_rag.retrieval.intake import Intake
from robust_rag.retrieval.locations import Located, decode, is_gone, real_path
from robust_rag.retrieval.text import one_line

log = logging.getLogger(__name__)


def removals(
    indexed: list[Located], found: Found, intake: Intake, remove: Collection[Path], prune: bool
) -> dict[Path, str]:
    """The reason for each path. A file that has changed is replaced, and is not among these."""
    occupied = {folder for path in found.files for folder in path.parents}
    mirrored = occupied.intersection(found.named)
    others = [file for file in indexed if file.path not in found.files]
    read = intake.added.keys() | intake.unchanged.keys()
    renamed = _renamed_roots(indexed, intake)
    reasons = {f.path: intake.unreadable[f.path] for f in indexed if f.path in intake.unreadable}
    absent: Counter[Path] = Counter()
    for file in others:
        tops = [top for top in mirrored if top in file.path.parents]
        offline = _offline_folder(file, found, occupied) if tops else None
        if any(file.path.is_relative_to(path) for path in remove):
            reasons[file.path] = "named for removal"
        elif file.root in renamed or real_path(file.path) in read:  # the latter left a link behind
            reasons[file.path] = "moved"
        elif offline:
            absent[offline] += 1
        elif tops and not all(_was_named_hidden(file.path, top) for top in tops):
            reasons[file.path] = "no longer in its folder"
        elif prune and _is_deleted_single_file(file):
            reasons[file.path] = "deleted"
        elif is_gone(file.path):
            absent[file.root] += 1
    for root, count in absent.items():
        log.warning(
            "Kept the passages of files that are missing from %s: %d. Index it again when it "
            "holds its files, or name it with --remove to drop all of its passages.",
            one_line(root),
            count,
        )
    return reasons


def _offline_folder(file: Located, found: Found, occupied: set[Path]) -> Path | None:
    """The part of a named folder that held this file, if it may only be out of reach for now.

    An empty sub-folder has been emptied, unless it was a mount point or was named by itself.
    Format 1 recorded neither.
    """
    if unreachable := found.unreachable.intersection([file.path, *file.path.parents]):
        return min(unreachable)
    if file.record.root.is_mount and file.root not in occupied:
        return file.root
    empty = next((path for path in reversed(file.path.parents) if path not in occupied), None)
    if empty is None or is_gone(empty):
        return None
    is_format_1 = file.record.reader_version == format1.READER_VERSION
    was_named = any(path.is_relative_to(empty) for path in (file.root, *found.named))
    return empty if is_format_1 or was_named else None


def _renamed_roots(indexed: list[Located], intake: Intake) -> set[Path]:
    """Roots that are gone, and that have just been read whole and unchanged at one new place."""
    before = {file.path: file.record.sha256 for file in indexed}
    arrivals: dict[str, list[Path]] = defaultdict(list)
    for path, record in intake.added.items():
        if record.sha256 != before.get(path):  # a file that is only read again has not arrived
            arrivals[record.sha256].append(path)
    places: dict[Path, set[Path]] = {}  # where each root may be now
    for file in indexed:
        name = decode(file.record.name)
        possible = _roots_holding(name, arrivals[file.record.sha256])
        places[file.root] = places.get(file.root, possible) & possible
    return {root for root, possible in places.items() if possible and is_gone(root)}


def _roots_holding(name: Path, paths: list[Path]) -> set[Path]:
    """The roots from which `name` leads to one of the paths."""
    depth = len(name.parts)
    if not depth:  # a file that was named by itself is its own root
        return set(paths)
    return {path.parents[depth - 1] for path in paths if path.parts[-depth:] == name.parts}


def _was_named_hidden(path: Path, top: Path) -> bool:
    """A hidden file is in the index by the user's wish, though its folder's walk passes it over."""
    return any(map(is_hidden, path.relative_to(top).parts)) and not is_gone(path)


def _is_deleted_single_file(file: Located) -> bool:
    """Whether a file that was named by itself is gone from a folder that holds other things."""
    if file.path != file.root or not is_gone(file.path):
        return False
    return any(folders or files for _, folders, files in islice(os.walk(file.path.parent), 1))
