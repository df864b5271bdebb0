"""Which of a data set's questions may be tested, given what the weights were trained on."""

import logging
from collections.abc import Sequence
from pathlib import Path

from robust_rag.data import sources
from robust_rag.data.record import Record, Split
from robust_rag.data.selection import in_order

log = logging.getLogger(__name__)


def eligible(
    name: str, records: Sequence[Record], split: Split, trained_on: Sequence[str]
) -> tuple[list[Record], list[Record]]:
    """The questions to draw on, in order, and the training questions that they must not repeat.

    A test takes the test split first. A data set then lends its train split, and keeps its
    validation split for tuning; a file lends both. Neither lends any if it was trained on.
    """
    named = name in sources.SOURCES
    files = [other for other in trained_on if other not in sources.SOURCES]
    if gone := [file for file in files if not Path(file).expanduser().is_file()]:
        log.warning(f"Testing on the test split alone: {gone[0]}, which was trained on, is gone.")
    # A user's file is not held against the public sets, since that would take a download.
    compared = [o for o in trained_on if o not in gone and (named or o in files or o == name)]
    used = ("train",) if split == "validation" else ("train", "validation")
    seen = [r for other in compared for r in sources.load(other) if r.split in used]
    splits = [split]
    if split == "test" and not gone and name not in trained_on:
        splits += ["train"] if named else ["train", "validation"]
    return in_order(records, splits), seen
