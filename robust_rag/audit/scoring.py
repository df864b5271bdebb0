"""How likely two statements of a corpus are to contradict each other."""

from robust_rag.audit.corpus import SAME_WORDING, Entry
from robust_rag.check.entailment import Pair, Verifier
from robust_rag.check.features import clipped, sigmoid
from robust_rag.check.rivals import compare

_WORTH_A_SECOND_READING = -2.3  # a logit
_IN_ONE_DOCUMENT = 2.0
"""What is taken off the logit of two statements of one document. An author who sets two cases side
by side is far more common than one who contradicts themselves."""
_EDITED = 1.5
"""What is added for two documents' versions of one sentence, which seldom differ in subject."""


def contradiction_logit(verifier: Verifier, one: Entry, other: Entry) -> float:
    """The comparison knows whether they have one subject, and with no question to go by it misses
    many a changed fact. So each sentence is also checked as a claim, against the other."""
    logit = clipped(compare(verifier, "", one.in_context, other.in_context), 30)
    if logit < _WORTH_A_SECOND_READING:
        return logit
    pairs = [Pair(one.in_context, other.sentence), Pair(other.in_context, one.sentence)]
    return (logit + min(own.contradiction for own in verifier.entail(pairs))) / 2


def score(logit: float, one: Entry, other: Entry) -> float:
    if one.shares_a_document(other):
        return sigmoid(logit - _IN_ONE_DOCUMENT)
    return sigmoid(logit + _EDITED * (one.likeness(other) >= SAME_WORDING))
