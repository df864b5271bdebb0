"""Seconds and tokens for one answer.

Predictions share their work, so they cannot be timed. Here each method answers a few cases again,
alone and one at a time, with only its fixed instructions already read.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from robust_rag.data.cases import Case
from robust_rag.engine.programs import Program
from robust_rag.evaluate.predictions import Runner
from robust_rag.evaluate.trial import Method, Said
from robust_rag.journal import digest
from robust_rag.progress import track


@dataclass(frozen=True)
class Cost:
    seconds: float
    tokens: int
    """Every token that went through the model, read or written, checks included."""


def sample(cases: Sequence[Case], n: int) -> list[Case]:
    """Evenly spread, and so over every scenario."""
    n = min(n, len(cases))
    return [cases[(2 * i + 1) * len(cases) // (2 * n)] for i in range(n)]


def measure(
    runner: Runner, methods: Sequence[Method], cases: Sequence[Case], *, quiet: bool = False
) -> None:
    """All the methods on a case are timed and kept together, so that their ratios hold."""
    todo = [case for case in cases if runner.journal.get(_key(runner, methods, case)) is None]
    for case in todo if quiet else track(todo, "Timing", len(cases), len(cases) - len(todo)):
        costs = [_cost(runner, method, case) for method in methods]
        runner.journal.put(_key(runner, methods, case), [[c.seconds, c.tokens] for c in costs])


def measured(
    runner: Runner, methods: Sequence[Method], cases: Sequence[Case]
) -> dict[str, list[Cost]]:
    """After `measure`; by the method's label."""
    rows = [runner.journal.get(_key(runner, methods, case)) for case in cases]
    return {method.label: [Cost(*row[i]) for row in rows] for i, method in enumerate(methods)}


def _key(runner: Runner, methods: Sequence[Method], case: Case) -> str:
    return digest("cost", [runner.key(method, case) for method in methods])


def _cost(runner: Runner, method: Method, case: Case) -> Cost:
    method.bench.forget()
    started = time.perf_counter()
    [tokens] = method.bench.model.run([_counted(method.reply(runner.trial(method.bench, case)))])
    return Cost(time.perf_counter() - started, tokens)


def _counted(program: Program[Said]) -> Program[int]:
    total = 0
    for rows in program:
        before = sum(len(row.cache) for row in rows)
        yield rows
        total += sum(len(row.cache) for row in rows) - before
    return total
