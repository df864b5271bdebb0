"""What the edited model is taught to say after its draft. People never see these markers."""

import re
from dataclasses import dataclass

from robust_rag.answer import Verdict

MAX_TOKENS = 72

_CONTRADICTORY = re.compile(r'\s*CONTRADICTORY\W[^"]*"([^"]+)"[^"]*(?:"([^"]+)")?')
_UNHELPFUL = re.compile(r'\s*UNHELPFUL\b[^"]*(?:"([^"]+)")?')


@dataclass(frozen=True)
class Claim:
    """What the edited model said of the context."""

    verdict: Verdict
    memory_answer: str | None = None
    context_answer: str | None = None


def contradictory(memory_answer: str, context_answer: str) -> str:
    # The context's answer comes first: having given it, the model looks for a different one.
    return (
        f' CONTRADICTORY: the context says "{context_answer}", but in fact it is "{memory_answer}"'
    )


def unhelpful(memory_answer: str) -> str:
    return f' UNHELPFUL: in fact it is "{memory_answer}"'


def normal(answer: str) -> str:
    return f' The answer is "{answer}"'


def parse(reply: str) -> Claim:
    if found := _CONTRADICTORY.match(reply):
        return Claim(Verdict.CONFLICT, tidy(found[2]), tidy(found[1]))
    if found := _UNHELPFUL.match(reply):
        return Claim(Verdict.UNHELPFUL, tidy(found[1]))
    return Claim(Verdict.ACCEPTED)


def tidy(answer: str | None, *, cut: bool = False) -> str | None:
    """A short answer without the space and punctuation around it, or None if nothing is left.

    One that a token limit has `cut` loses its last word, which may be half of a name or number.
    """
    if cut and answer:
        answer = f"{answer.rpartition(' ')[0]}…".lstrip("…")
    return (answer or "").strip().rstrip(".,;").strip() or None
