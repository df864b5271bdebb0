"""One labelled case for the verifier."""

from dataclasses import dataclass

from robust_rag.check.entailment import Label
from robust_rag.check.statements import Statement

ENTAILED: tuple[Label, ...] = ("entailed",)
NEUTRAL: tuple[Label, ...] = ("neutral",)
CONTRADICTED: tuple[Label, ...] = ("contradicted",)
NOT_ENTAILED: tuple[Label, ...] = ("neutral", "contradicted")
COMPATIBLE: tuple[Label, ...] = ("entailed", "neutral")
FAITHFUL: tuple[Label, ...] = ("entailed", "chatter", "refusal")
"""People found no fault in the sentence, and did not say whether it claims anything."""


@dataclass(frozen=True)
class Example:
    """A question alone, the statement that opens a reply, a later one, or a comparison."""

    group: str
    """Examples of one group are held out together."""
    passages: tuple[str, ...]
    question: str
    statement: Statement | None
    labels: tuple[Label, ...]
    """The right label is one of these."""
    answers: bool | None = None
    """Whether the passages answer, and a statement gives their answer; None if unknown."""
    opens: bool = True
    """Whether the statement is read as the answer to the question."""
    compares: bool = False
    """Whether the label says how its two passages stand to each other. It has no statement."""
    is_derived: bool = False
    """It was made by a rule about shared words, which would mislead a head that weighs them."""


def question_alone(group: str, passage: str, question: str, *, answered: bool) -> Example:
    """For a question that asks for no yes or no."""
    return Example(group, (passage,), question, None, ENTAILED if answered else NEUTRAL, answered)


def later(group: str, passage: str, claim: str, labels: tuple[Label, ...]) -> Example:
    return Example(group, (passage,), "", Statement.of(claim), labels, opens=False)
