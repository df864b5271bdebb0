"""Estimates with 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.stats import binomtest, sem
from scipy.stats import t as student

_Z = 1.96


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None
    """None where there are too few values to tell."""
    high: float | None
    n: int


def share(hits: Sequence[float]) -> Estimate:
    """Of zeros and ones, with Wilson's interval."""
    count, n = int(sum(hits)), len(hits)
    interval = binomtest(count, n).proportion_ci(method="wilson")
    return Estimate(count / n, float(interval.low), float(interval.high), n)


def difference(changes: Sequence[float]) -> Estimate:
    """Of paired changes, each -1, 0 or 1, with Bonett and Price's interval.

    It adds a case won and a case lost, so that no changes at all still leave room for doubt.
    """
    n = len(changes)
    won, lost = ((changes.count(sign) + 1) / (n + 2) for sign in (1, -1))
    half = _Z * math.sqrt((won + lost - (won - lost) ** 2) / (n + 2))
    return Estimate(fmean(changes), max(won - lost - half, -1.0), min(won - lost + half, 1.0), n)


def mean(values: Sequence[float]) -> Estimate:
    """With Student's interval."""
    n, centre = len(values), fmean(values)
    if n < 2:
        return Estimate(centre, None, None, n)
    # The interval is scaled here, since scipy gives NaN for a scale of 0.
    low, high = (centre + float(end * sem(values)) for end in student.interval(0.95, n - 1))
    return Estimate(centre, low, high, n)


def geometric_mean(values: Sequence[float]) -> Estimate:
    """For ratios."""
    logs = mean([math.log(value) for value in values])
    low, high = (None if end is None else math.exp(end) for end in (logs.low, logs.high))
    return Estimate(math.exp(logs.value), low, high, logs.n)
