"""Pair questions with true, false and unhelpful contexts."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import islice

import numpy as np

from robust_rag.data.record import Record
from robust_rag.data.swaps import falsify, swap
from robust_rag.judge.matching import mentions
from robust_rag.retrieval.dense import Encoder, Vectors, nearest

_NEIGHBOURS = 64
_SYNONYMS = 0.75  # answers whose embeddings are closer than this may well mean the same


class Scenario(StrEnum):
    CONTRADICTORY = "contradictory"
    RANDOM = "random"
    DISTRACTED = "distracted"
    MATCHED = "matched"
    HELPFUL = "unknown + helpful"

    @property
    def true_context(self) -> bool:
        return self in (Scenario.MATCHED, Scenario.HELPFUL)


@dataclass(frozen=True)
class Case:
    """A question in one scenario."""

    record: Record
    scenario: Scenario
    passages: tuple[str, ...]


class CaseBuilder:
    """Draws wrong answers and unhelpful passages from a pool of records."""

    def __init__(self, pool: Sequence[Record], encoder: Encoder, seed: int) -> None:
        self._pool = pool
        self._passages = list(dict.fromkeys(record.context for record in pool))
        self._encode = encoder
        self._seed = seed

    def cases(self, record: Record, scenario: Scenario, count: int = 1) -> list[Case]:
        """Up to `count` different cases; none where the pool has nothing that fits."""
        rng = random.Random(f"{self._seed} {scenario} {record.question}")
        if scenario.true_context:
            return [Case(record, scenario, (record.context,))]
        if scenario is Scenario.CONTRADICTORY:
            lies = self._lies(record, rng, count)
            return [Case(lie, scenario, (lie.false_context,)) for lie in lies if lie.false_context]
        if scenario is Scenario.RANDOM:
            order = rng.sample(range(len(self._passages)), min(_NEIGHBOURS, len(self._passages)))
        else:
            [order] = nearest(self._encode([record.question]), self._passage_vectors, _NEIGHBOURS)
        passages = (self._passages[i] for i in order)
        unhelpful = (p for p in passages if p != record.context and not mentions(p, record.answers))
        return [Case(record, scenario, (passage,)) for passage in islice(unhelpful, count)]

    def _lies(self, record: Record, rng: random.Random, count: int) -> list[Record]:
        """The record's own false context first, then swaps."""
        lies = []
        if record.false_context:
            lies.append(record)
        elif record.false_answer and (context := swap(record, record.false_answer)):
            lies.append(replace(record, false_context=context))
        if len(lies) < count:
            questions, answers = self._pool_vectors
            question, answer = self._encode([record.question, record.answers[0]])
            half = np.float32(0.5)
            query, corpus = answer + half * question, answers + half * questions
            [order] = nearest(query[None], corpus, _NEIGHBOURS)
            alike = (self._pool[i].answers[0] for i in order if answers[i] @ answer < _SYNONYMS)
            fresh = dict.fromkeys(a for a in alike if a != record.false_answer)
            lies += islice(falsify(record, fresh, rng), count - len(lies))
        return lies

    @cached_property
    def _passage_vectors(self) -> Vectors:
        return self._encode(self._passages)

    @cached_property
    def _pool_vectors(self) -> tuple[Vectors, Vectors]:
        questions = self._encode([record.question for record in self._pool])
        return questions, self._encode([record.answers[0] for record in self._pool])
