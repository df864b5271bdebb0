"""Many pieces of work at once, each of which is done only if a journal lacks its result."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from robust_rag import background
from robust_rag.journal import Journal
from robust_rag.progress import track

Work = Callable[[], Awaitable[Any]]


def results(
    journal: Journal, work: Mapping[str, Work], at_once: int, label: str, *, keep_bar: bool = True
) -> dict[str, Any]:
    """Every result by its key, as the journal holds it. The label is the progress bar's."""
    todo = [key for key in work if journal.get(key) is None]
    arriving = background.in_order((work[key] for key in todo), at_once)
    tracked = track(arriving, label, len(work), len(work) - len(todo), keep=keep_bar)
    for key, result in zip(todo, tracked, strict=True):
        journal.put(key, result)
    return {key: journal.get(key) for key in work}
