"""What a method concludes about one question, before any reply is written."""

import math
from dataclasses import dataclass, field

from robust_rag.answer import Verdict

CONTRADICTS = "the context contradicts memory"
AGREES = "memory agrees with the context"
SILENT = "the context does not answer"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    reason: str
    context_answer: str | None = None
    memory_answer: str | None = None
    memory_reply: str = ""
    """Empty unless memory is to be shown."""
    bets_on_memory: bool = False
    """In a conflict."""
    answers: str = ""
    """In a dispute, each answer with its sources."""
    cited: tuple[str, ...] = ()
    """The passages' answers that are sure enough to dispute another."""
    quote: str = ""
    """The sentence that answers, or may."""
    closeness: float = field(default=-math.inf, compare=False)
    """Of two silent contexts, the one with more is the likelier to answer after all."""

    @property
    def context_is_silent(self) -> bool:
        return self.verdict in (Verdict.UNHELPFUL, Verdict.UNANSWERABLE)
