"""Seconds and tokens for one answer.

Predictions share their work, so they cannot be timed. Here each method answers a few cases again,
alone and one at a time, with only its fixed instructions already read.
"""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from robust_rag import background
from robust_rag.data.cases import Case
from robust_rag.evaluate.predictions import Runner
from robust_rag.evaluate.trial import Method
from robust_rag.generators.local import LocalGenerator
from robust_rag.journal import digest
from robust_rag.progress import track


@dataclass(frozen=True)
class Cost:
    seconds: float
    tokens: int
    """Every token that went through the model, read or written, checks included.

    On a server, every token that is billed.
    """


def sample(cases: Sequence[Case], n: int) -> list[Case]:
    """Evenly spread, and so over every scenario."""
    n = min(n, len(cases))
    return [cases[(2 * i + 1) * len(cases) // (2 * n)] for i in range(n)]


def measure(
    runner: Runner, methods: Sequence[Method], cases: Sequence[Case], *, quiet: bool = False
) -> None:
    """All the methods on a case are timed and kept together, so that their ratios hold."""
    todo = [case for case in cases if runner.journal.get(_key(runner, methods, case)) is None]
    for method in methods if todo else ():
        _cost(runner, method, todo[0])  # so that its fixed instructions have been read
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
    method.bench.closed_book.clear()
    generator = method.bench.generator

    async def answer() -> int:
        with closing(runner.trial(method.bench, case)) as trial:
            await method.reply(trial)
        return sum(own.input_tokens + own.output_tokens for own in trial.session.completions)

    loop = generator.model.loop if isinstance(generator, LocalGenerator) else None
    before, started = loop.tokens_read if loop else 0, time.perf_counter()
    billed = background.run(answer())
    return Cost(time.perf_counter() - started, loop.tokens_read - before if loop else billed)
