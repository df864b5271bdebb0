"""How well `Answer.confidence` tells right short answers from wrong ones."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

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
    right, wrong = hits.sum(), len(hits) - hits.sum()
    ranks = rankdata(confidences) @ hits - right * (right + 1) / 2
    return float(ranks / (right * wrong)) if right and wrong else np.nan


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
    resamples = np.random.default_rng(0).choice(pairs, (_RESAMPLES, len(pairs)))

    def estimate(of: Callable[[_Values, _Values], float]) -> Estimate:
        low, high = np.nanpercentile([of(*sample.T) for sample in resamples], [2.5, 97.5])
        return Estimate(of(*pairs.T), float(low), float(high), len(pairs))

    found = {"calibration_error": estimate(calibration_error)}
    return found if np.isnan(auroc(*pairs.T)) else found | {"auroc": estimate(auroc)}
