"""Verdicts as plain sentences, for a model that is tuned or shown examples to give them itself."""

import re

from robust_rag.answer import Verdict
from robust_rag.check.short_answers import tidy
from robust_rag.grft.markers import StatedVerdict

_CONFLICT = re.compile(r'\s*The documents say "([^"]+)",? but[^"]*(?:"([^"]+)")?')
_UNHELPFUL = re.compile(r'\s*The documents do not answer[^"]*(?:"([^"]+)")?')
_ACCEPTED = re.compile(r'\s*The answer is "([^"]+)"')


def conflict(memory_answer: str, context_answer: str) -> str:
    return (
        f'The documents say "{context_answer}", but from my own knowledge it is "{memory_answer}".'
    )


def unhelpful(memory_answer: str) -> str:
    return f'The documents do not answer this. From my own knowledge it is "{memory_answer}".'


def accepted(answer: str) -> str:
    return f'The answer is "{answer}".'


def parse(reply: str) -> StatedVerdict:
    if found := _CONFLICT.match(reply):
        return StatedVerdict(Verdict.CONFLICT, tidy(found[2]), tidy(found[1]))
    if found := _UNHELPFUL.match(reply):
        return StatedVerdict(Verdict.UNHELPFUL, tidy(found[1]))
    found = _ACCEPTED.match(reply)
    return StatedVerdict(Verdict.ACCEPTED, None, tidy(found[1]) if found else None)
