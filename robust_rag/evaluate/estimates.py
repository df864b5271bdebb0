"""Estimates with 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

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
    count, n = sum(hits), len(hits)
    centre = (count + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(count * (n - count) / n + _Z**2 / 4) / (n + _Z**2)
    value = count / n
    return Estimate(
        value, min(max(centre - half, 0.0), value), max(min(centre + half, 1.0), value), n
    )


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
    half = float(student.ppf(0.975, n - 1)) * stdev(values) / math.sqrt(n)
    return Estimate(centre, centre - half, centre + half, n)


def geometric_mean(values: Sequence[float]) -> Estimate:
    """For ratios."""
    logs = mean([math.log(value) for value in values])
    low, high = (None if end is None else math.exp(end) for end in (logs.low, logs.high))
    return Estimate(math.exp(logs.value), low, high, logs.n)
