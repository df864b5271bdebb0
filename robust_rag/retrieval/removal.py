"""Decide which indexed files lose their passages, and why.

A folder that is named is mirrored. One that is missing or empty may be a share that is not
mounted, so its passages go only if the user names it for removal or its files turn up elsewhere.
"""

import logging
import os
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from robust_rag.retrieval import format1
from robust_rag.retrieval.discovery import Found, is_hidden
from robust_rag.retrieval.intake import Intake
from robust_rag.retrieval.locations import Located, is_gone, real_path
from robust_rag.retrieval.text import one_line

log = logging.getLogger(__name__)


def removals(
    indexed: list[Located], found: Found, intake: Intake, remove: Collection[Path], prune: bool
) -> dict[Path, str]:
    """The reason for each path. A file that has changed is replaced, and is not among these."""
    occupied = {folder for path in found.files for folder in path.parents}
    mirrored = occupied.intersection(found.named)
    others = [file for file in indexed if file.path not in found.files]
    moved = _moved_files(indexed, others, intake)
    moved_roots = _moved_roots(indexed, moved)
    reasons = {f.path: intake.unreadable[f.path] for f in indexed if f.path in intake.unreadable}
    absent: Counter[Path] = Counter()
    for file in others:
        tops = [top for top in mirrored if top in file.path.parents]
        offline = _offline_folder(file, found, occupied) if tops else None
        if any(file.path.is_relative_to(path) for path in remove):
            reasons[file.path] = "named for removal"
        elif file.path in moved:
            reasons[file.path] = "moved"
        elif offline:
            absent[offline] += 1
        elif tops and not all(_was_named_hidden(file.path, top) for top in tops):
            reasons[file.path] = "no longer in its folder"
        elif file.root in moved_roots:
            reasons[file.path] = "its folder has moved"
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


def _moved_files(indexed: list[Located], others: list[Located], intake: Intake) -> set[Path]:
    """Files that have just been read at another place, so that none of their text is lost."""
    before = {file.path: file.record.sha256 for file in indexed}  # a new reader moves nothing
    contents = {f.sha256 for path, f in intake.added.items() if f.sha256 != before.get(path)}
    moved = {f.path for f in others if f.record.sha256 in contents and is_gone(f.path)}
    read = intake.added.keys() | intake.unchanged.keys()
    return moved | {file.path for file in others if real_path(file.path) in read}


def _moved_roots(indexed: list[Located], moved: set[Path]) -> set[Path]:
    """Folders that are gone, and of whose files most have moved."""
    totals = Counter(file.root for file in indexed)
    counts = Counter(file.root for file in indexed if file.path in moved)
    return {root for root, count in counts.items() if 2 * count > totals[root] and is_gone(root)}


def _was_named_hidden(path: Path, top: Path) -> bool:
    """A hidden file is in the index by the user's wish, though its folder's walk passes it over."""
    return any(map(is_hidden, path.relative_to(top).parts)) and not is_gone(path)


def _is_deleted_single_file(file: Located) -> bool:
    """Whether a file that was named by itself is gone from a folder that holds other things."""
    if file.path != file.root or not is_gone(file.path):
        return False
    return any(folders or files for _, folders, files in islice(os.walk(file.path.parent), 1))
