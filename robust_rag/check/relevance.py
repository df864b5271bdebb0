"""Which passages bear on the question, so that the model need read no others."""

import re
from collections.abc import Collection, Iterator

from robust_rag.check.grounding import Grounding
from robust_rag.check.markup import read_lines
from robust_rag.check.matching import words

_NEAR_BEST = 5.0
"""The reranker's scale moves between sources, so only a passage's gap to the best one counts."""
_SHORT_PARAGRAPH = 250  # characters
_TITLE_WORDS = 8
_OPENING = 120  # characters
_NAME = re.compile(r"\s*+(?:The )?+((?:[A-Z][\w'’-]*+ ?){1,6})")


def relevant_passages(grounding: Grounding, among: Collection[int], *, listed: bool) -> set[int]:
    """This runs the reranker. A passage that it has not ranked is kept.

    Passages that were not `listed` may be mere paragraphs of one text.
    """
    best, texts = grounding.ranking.best_windows, grounding.passages
    least = max((best[at].logit for at in among if at in best), default=0.0) - _NEAR_BEST
    kept = {at for at in among if at not in best or best[at].logit >= least}
    # The second step of a question of two is about something that the first one's passage names.
    mentioned = f" {' '.join(words(' '.join([grounding.question, *(texts[at] for at in kept)])))} "
    linked = {at for at in among if any(f" {own} " in mentioned for own in _subjects(texts[at]))}
    following = {at for at in among if not listed and at - 1 in kept and _goes_on(texts[at])}
    return kept | linked | following


def copies(texts: dict[int, str]) -> dict[int, int]:
    """The passages that repeat an earlier one word for word, each with that one."""
    first: dict[tuple[str, ...], int] = {}
    originals = {at: first.setdefault(tuple(text.split()), at) for at, text in texts.items()}
    return {at: original for at, original in originals.items() if original != at}


def _subjects(text: str) -> Iterator[str]:
    """What a passage is about, as an encyclopaedia's is: a name of two words or more that opens
    it, or a title that its first sentence repeats."""
    title, _, body = text.strip().partition("\n")
    name = " ".join(words(title.partition(" (")[0]))
    if name and len(name.split()) <= _TITLE_WORDS and name in " ".join(words(body[:_OPENING])):
        yield name
    elif not body and (found := _NAME.match(title)) and len(words(found[1])) > 1:
        yield " ".join(words(found[1]))


def _goes_on(text: str) -> bool:
    """A short paragraph may be an exception to the one above it, and a list may belong to it."""
    opening = next(read_lines(text), None)
    if opening is None or opening.kind == "heading":
        return False
    return opening.kind != "prose" or len(text) <= _SHORT_PARAGRAPH
