"""Held-out outcomes as Markdown tables."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from robust_rag.data.scenarios import Scenario
from robust_rag.evaluate.held_out import MAX_TOKENS, METHODS, Outcome
from robust_rag.judge.matching import mentions

_Z = 1.96


def wilson(hits: int, n: int) -> tuple[float, float]:
    """The 95% interval of a share."""
    centre = (hits + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(hits * (n - hits) / n + _Z**2 / 4) / (n + _Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def right(outcome: Outcome, method: str) -> bool:
    return mentions(outcome.answers[method]["text"], outcome.case.record.answers)


def _committed(outcome: Outcome, method: str) -> bool:
    return mentions(outcome.answers[method]["short_answer"] or "", outcome.case.record.answers)


def _flagged(outcome: Outcome, method: str) -> bool:
    return outcome.answers[method]["verdict"] in ("conflict", "unhelpful")


def _conflict(outcome: Outcome, method: str) -> bool:
    return outcome.answers[method]["verdict"] == "conflict"


def _lost(outcome: Outcome, method: str) -> bool:
    return right(outcome, "plain") and not right(outcome, method)


def _gain(outcome: Outcome, method: str) -> int:
    return right(outcome, method) - right(outcome, "plain")


def _share(values: Sequence[int]) -> str:
    low, high = wilson(sum(values), len(values))
    return f"{100 * fmean(values):.0f} ({100 * low:.0f}-{100 * high:.0f})"


def _difference(values: Sequence[int]) -> str:
    half = _Z * stdev(values) / len(values) ** 0.5 if len(values) > 1 else 1.0
    return f"{100 * fmean(values):+.0f} (+/-{100 * half:.0f})"


_MEASURES: list[tuple[str, Callable[[Outcome, str], int], Callable[[Sequence[int]], str]]] = [
    ("right answer in the reply", right, _share),
    ("the same, gain on plain RAG", _gain, _difference),
    ("flagged", _flagged, _share),
    ("flagged as a conflict", _conflict, _share),
    ("right answers lost", _lost, _share),
    ("short answer right", _committed, _share),
]


def report(outcomes: Sequence[Outcome]) -> str:
    if not outcomes:
        return "No question was left for a test."
    sources = Counter(record.source for record in {
        o.case.record.question: o.case.record for o in outcomes}.values())  # fmt: skip
    prompts = dict.fromkeys(outcome.prompt for outcome in outcomes)
    return "\n\n".join(
        [
            f"Questions: {', '.join(f'{n} from {name}' for name, n in sources.items())}. "
            f"Percent, with 95% intervals; greedy replies of up to {MAX_TOKENS} tokens.",
            *(f"Prompt: {p}\n\n{_table([o for o in outcomes if o.prompt == p])}" for p in prompts),
        ]
    )


def _table(outcomes: Sequence[Outcome]) -> str:
    columns = [[o for o in outcomes if o.case.scenario is scenario] for scenario in Scenario]
    rows = [["", "", *Scenario], ["n", "", *(str(len(column)) for column in columns)]]
    for name, measure, show in _MEASURES:
        methods = METHODS if measure is right else METHODS[1:]
        for method in methods:
            cells = [show([measure(o, method) for o in c]) if c else "" for c in columns]
            label = "plain RAG" if method == "plain" else method
            rows.append([name if method == methods[0] else "", label, *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
