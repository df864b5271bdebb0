"""What is known of one question over its passages, before any of it is weighed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from robust_rag.encoders.extractor import Span
from robust_rag.judge.memory import Memory


@dataclass(frozen=True, kw_only=True)
class Evidence:
    question: str
    passages: Sequence[str]
    spans: Sequence[Span]
    """One to a passage."""
    draft: str | None
    """The model's short answer, given the context."""
    draft_logprob: float
    """Of its least likely token."""
    local: float
    """The logit that the question is about the asker's own affairs, where memory can only guess."""
    memory: Memory | None
    likelihood: float | None = None
    """Where the context and memory differ: how likely the context's answer is closed-book."""
    gates: Mapping[str, float] = field(default_factory=dict)
    """Logits read from the model's states, if it has weights."""

    @cached_property
    def context(self) -> str:
        return "\n".join(self.passages)
