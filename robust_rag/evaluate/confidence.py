"""How well `Answer.confidence` tells right short answers from wrong ones."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import DegenerateDataWarning, bootstrap
from sklearn.metrics import roc_auc_score

from robust_rag.evaluate import measures
from robust_rag.evaluate.estimates import Estimate
from robust_rag.evaluate.predictions import Outcome

_Values = NDArray[np.float64]
_BINS = 10
_RESAMPLES = 500


def calibration_error(confidences: _Values, hits: _Values) -> float:
    """The gap between confidence and accuracy, in ten bins of equal width, weighted by size."""
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - hits)).sum() / len(hits))


def auroc(confidences: _Values, hits: _Values) -> float:
    """How often a right answer has more confidence than a wrong one; NaN without both."""
    if hits.min() == hits.max():
        return np.nan
    return float(roc_auc_score(hits, confidences))


def assess(outcomes: Sequence[Outcome], method: str) -> dict[str, Estimate]:
    """Over the answers that carry a confidence, with bootstrap intervals."""
    pairs = np.array(
        [
            (confidence, measures.committed(outcome, method))
            for outcome in outcomes
            if (confidence := outcome.predictions[method].confidence) is not None
        ]
    )
    if not len(pairs):
        return {}
    confidences, hits = pairs.T
    found = {"calibration_error": _bootstrapped(calibration_error, confidences, hits)}
    if not np.isnan(auroc(confidences, hits)):
        found["auroc"] = _bootstrapped(auroc, confidences, hits)
    return found


def _bootstrapped(
    statistic: Callable[[_Values, _Values], float], confidences: _Values, hits: _Values
) -> Estimate:
    """The statistic, with a percentile interval over the resamples for which it is defined."""
    value, n = statistic(confidences, hits), len(hits)
    if n < 2:
        return Estimate(value, None, None, n)
    # scipy's own interval is NaN, with a warning, once a resample has no AUROC.
    with warnings.catch_warnings(action="ignore", category=DegenerateDataWarning):
        resampled = bootstrap(
            (confidences, hits),
            statistic,
            paired=True,
            n_resamples=_RESAMPLES,
            method="percentile",
            rng=np.random.default_rng(0),
        )
    low, high = np.nanpercentile(resampled.bootstrap_distribution, [2.5, 97.5])
    return Estimate(value, float(low), float(high), n)
