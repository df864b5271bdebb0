"""How weak a closed-book answer must be to leave the verdict as it is.

The heads are linear, and each feature has a range. So the most that the rest of an answer could do
to a logit is known before the model has written it.
"""

import math
from collections.abc import Mapping

from robust_rag.check import features
from robust_rag.check.calibration import Linear
from robust_rag.check.closed_book import LEAST_SHORT_LOGPROB, MOST_SAMPLES
from robust_rag.check.evidence import Features
from robust_rag.check.scores import Scores

Ranges = Mapping[str, tuple[float, float]]

_SHARE = (0, 1)
_SENTENCE: Ranges = {
    "wordings_agree": _SHARE,
    "samples_agree": _SHARE,
    "agreeing_samples": (0, MOST_SAMPLES),
    "is_number": _SHARE,
    "short_logprob": (LEAST_SHORT_LOGPROB, 0),
}
_CONFLICT: Ranges = {
    "memory_in_context": _SHARE,
    "draft_is_memory_from_context": _SHARE,
    "draft_is_memory_against_context": _SHARE,
    "context_answer_logprob": (-features.CONTEXT_ANSWER_LOGPROB_LIMIT, 0),
}


def least_useful_logprob(scores: Scores, quiz: Features, false_alarm_rate: float) -> float | None:
    """A closed-book sentence with a less likely token is neither firm nor makes a conflict.

    Above 0, no sentence is of use. None if that cannot be told.
    """
    if scores.has_rival_answers:  # even a weak memory helps to choose among them
        return None
    head = scores.calibration.heads["memory_correct"]
    slope = head.weights.get("sentence_least_logprob", 0)
    needed = min(0, _least_for_a_conflict(scores, false_alarm_rate))
    if slope <= 0 or needed == -math.inf:
        return None
    known = quiz | features.for_question(scores.evidence) | {"sentence_least_logprob": 0}
    unknown = {**_SENTENCE, "agreeing_quiz_probability": (0, quiz["quiz_probability"])}
    return (needed - _largest(head, known, unknown)) / slope


def _least_for_a_conflict(scores: Scores, false_alarm_rate: float) -> float:
    """Of the logit that memory is right."""
    head = scores.calibration.heads["conflict"]
    slope = head.weights.get("memory_correct_logit", 0)
    if slope <= 0:
        return -math.inf
    known = features.for_context(scores.evidence, scores.best_logit) | {"memory_correct_logit": 0}
    threshold = scores.calibration.thresholds(false_alarm_rate).conflict
    least = (threshold - _largest(head, known, _CONFLICT)) / slope
    return least if least > -features.LOGIT_LIMIT else -math.inf


def _largest(head: Linear, known: Features, unknown: Ranges) -> float:
    """The largest logit that the unknown features allow."""
    ends = {
        name: high if head.weights.get(name, 0) > 0 else low
        for name, (low, high) in unknown.items()
    }
    return head(known | ends)
