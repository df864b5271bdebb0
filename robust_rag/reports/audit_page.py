"""An audit's findings as one HTML page. Each is a `Finding.to_dict()`."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from robust_rag.reports.page import Fields, render, whole_page

Run = tuple[str, bool]
"""Some words of a sentence, and whether they are marked."""

_TOKEN = re.compile(r"[$£€]?\w+(?:[.,'’-]\w+)*%?|\s+|\S")
_NEAR_COPY = 0.6


def audit_html(title: str, passages: int, findings: Sequence[Fields]) -> str:
    values = {"title": title, "passages": passages, "findings": findings}
    return whole_page("audit.html", render("audit.css"), differences=differences, **values)


def differences(one: str, other: str) -> tuple[list[Run], list[Run]]:
    """In near copies, the edit is marked. In two wordings, each word that the other lacks is."""
    first, second = _TOKEN.findall(one), _TOKEN.findall(other)
    left, right = ([token.casefold() for token in tokens] for tokens in (first, second))
    matcher = SequenceMatcher(str.isspace, left, right, autojunk=False)
    if SequenceMatcher(None, one.split(), other.split()).ratio() >= _NEAR_COPY:
        blocks = matcher.get_matching_blocks()
        same_left = {block.a + step for block in blocks for step in range(block.size)}
        same_right = {block.b + step for block in blocks for step in range(block.size)}
    else:
        same_left = {at for at, token in enumerate(left) if token in right or not _is_word(token)}
        same_right = {at for at, token in enumerate(right) if token in left or not _is_word(token)}
    return _runs(first, same_left), _runs(second, same_right)


def _is_word(token: str) -> bool:
    return any(map(str.isalnum, token))


def _runs(tokens: Sequence[str], same: set[int]) -> list[Run]:
    runs: list[Run] = []
    for at, token in enumerate(tokens):
        is_marked = at not in same
        if token.isspace():
            is_marked = 0 < at < len(tokens) - 1 and not {at - 1, at + 1} & same
        if runs and runs[-1][1] == is_marked:
            runs[-1] = runs[-1][0] + token, is_marked
        else:
            runs.append((token, is_marked))
    return runs
