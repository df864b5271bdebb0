"""What the edited model is taught to say after its draft. People never see these markers."""

import re
from dataclasses import dataclass

from robust_rag.answer import Verdict
from robust_rag.check.short_answers import tidy

MAX_TOKENS = 72

_CONTRADICTORY = re.compile(r'\s*CONTRADICTORY\W[^"]*"([^"]+)"[^"]*(?:"([^"]+)")?')
_UNHELPFUL = re.compile(r'\s*UNHELPFUL\b[^"]*(?:"([^"]+)")?')


@dataclass(frozen=True)
class StatedVerdict:
    """What the model itself said of the context."""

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


def parse(reply: str) -> StatedVerdict:
    if found := _CONTRADICTORY.match(reply):
        return StatedVerdict(Verdict.CONFLICT, tidy(found[2]), tidy(found[1]))
    if found := _UNHELPFUL.match(reply):
        return StatedVerdict(Verdict.UNHELPFUL, tidy(found[1]))
    return StatedVerdict(Verdict.ACCEPTED)
