"""The passages' paragraphs and sentences, by their relevance to a question."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from robust_rag.check.documents import Documents, terms

WINDOW_EXCERPT = 1200  # characters
_MOST_WINDOWS = 24
_MOST_PASSAGES = 64
_MOST_SENTENCES = 24
_SENTENCES_OF_A_PASSAGE = 6
_NEAR_BEST = 3.0
"""A window is about as relevant as the best one if the reranker's logit is within this."""

Relevance = Callable[[Sequence[str]], list[float]]
"""The reranker's logit for each text."""


class Window(NamedTuple):
    logit: float
    passage: int
    units: list[int]


class Ranking:
    """Nothing is worked out until it is asked for. Everything here runs the reranker."""

    def __init__(self, documents: Documents, question: str, relevance: Relevance) -> None:
        self._documents = documents
        self._wanted = terms(question)
        self._relevance = relevance

    @cached_property
    def windows(self) -> list[Window]:
        """The most relevant first. Where there are too many, shared words choose those to rank."""
        documents = self._documents
        texts = [(documents.excerpt(own, WINDOW_EXCERPT), own) for own in documents.windows()]
        texts.sort(key=lambda pair: -len(self._wanted & terms(pair[0])))
        passages = [documents.units[units[0]].passage for _, units in texts]
        first_of: dict[int, int] = {}
        for index, passage in enumerate(passages):
            first_of.setdefault(passage, index)
        chosen = {*list(first_of.values())[:_MOST_PASSAGES], *range(len(texts))[:_MOST_WINDOWS]}
        indexes = sorted(chosen)
        logits = self._relevance([texts[index][0] for index in indexes])
        windows = (
            Window(logit, passages[index], texts[index][1])
            for logit, index in zip(logits, indexes, strict=True)
        )
        return sorted(windows, key=lambda window: -window.logit)

    @cached_property
    def best_windows(self) -> dict[int, Window]:
        """Each ranked passage's best window, the most relevant passage first."""
        best: dict[int, Window] = {}
        for window in self.windows:
            best.setdefault(window.passage, window)
        return best

    @cached_property
    def relevant_units(self) -> list[int]:
        near = (own for own in self.windows if own.logit >= self.windows[0].logit - _NEAR_BEST)
        return [unit for window in near for unit in window.units]

    @cached_property
    def sentences(self) -> list[int]:
        """The relevant units, the likeliest answer first."""
        return self._ranked(self._without_headings(self.relevant_units)[:_MOST_SENTENCES])

    def sentences_of(self, passage: int) -> list[int]:
        """The one or two units of a passage's best window that come closest to an answer."""
        units = self._without_headings(self.best_windows[passage].units)
        units.sort(key=lambda unit: -len(self._wanted & terms(self._documents.units[unit].text)))
        return self._ranked(units[:_SENTENCES_OF_A_PASSAGE], _NEAR_BEST)[:2]

    def _without_headings(self, units: list[int]) -> list[int]:
        headings = {heading for unit in units for heading in self._documents.units[unit].headings}
        return [unit for unit in units if unit not in headings] or list(units)

    def _ranked(self, units: list[int], within: float = math.inf) -> list[int]:
        if len(units) < 2:
            return units
        texts = [self._documents.excerpt([unit], 0) for unit in units]
        logits = dict(zip(units, self._relevance(texts), strict=True))
        least = max(logits.values()) - within
        return sorted((unit for unit in units if logits[unit] >= least), key=lambda u: -logits[u])
