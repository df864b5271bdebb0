"""The situations that the judge is calibrated on: true, false, mixed and unhelpful context.

No question is probed. What the judge must learn is whether its own closed-book answer is right,
and that can be read off the answer.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from robust_rag.answer import Message, Passage
from robust_rag.data.cases import Case, CaseBuilder
from robust_rag.data.record import Record
from robust_rag.data.scenario import Scenario
from robust_rag.prompts import rag_messages
from robust_rag.train.wordings import any_wording

Kind = Literal["true", "false", "mixed", "unhelpful"]

_SHORT = 0.25  # the share of contexts that are cut to one sentence
_WITH_COMPANY = 0.2  # the share that stand among unhelpful passages
_MIXED = 0.1


@dataclass(frozen=True)
class Situation:
    record: Record
    kind: Kind
    passages: tuple[str, ...]
    answering: tuple[bool, ...]
    """Whether each passage gives an answer, right or wrong."""
    messages: list[Message]


def situations(record: Record, builder: CaseBuilder, seed: int, *, known: bool) -> list[Situation]:
    rng = random.Random(f"{seed} {record.question}")

    def made(kind: Kind, case: Case, *more: str) -> Situation:
        given = [*case.passages, *more]
        passages = list(given)
        if record.retrieved and kind == "true":  # a paragraph to a passage, as they are retrieved
            passages, given = [p for p in record.retrieved if p in record.context], []
            given += passages
        if rng.random() < _WITH_COMPANY or record.retrieved:
            near = [c.passages[0] for c in builder.cases(record, Scenario.DISTRACTED, 4)]
            near = [p for p in record.retrieved if p not in record.context] or near
            passages += [p for p in near if p not in given][: rng.randint(1, 3)]
        rng.shuffle(passages)
        answering = tuple(kind != "unhelpful" and p in given for p in passages)
        own = rag_messages(record.question, [Passage(text) for text in passages])
        messages = own if rng.random() < 0.5 else any_wording(record.question, passages, rng)
        return Situation(case.record, kind, tuple(passages), answering, messages)

    def either(long: Scenario, short: Scenario, count: int = 1) -> list[Case]:
        cut = rng.random() < _SHORT and not record.retrieved
        return (cut and builder.cases(record, short, count)) or builder.cases(record, long, count)

    def every() -> Iterator[Situation]:
        [true] = either(Scenario.HELPFUL, Scenario.HELPFUL_SHORT)
        if not known or rng.random() < 0.6:  # where memory agrees, there is little to learn
            yield made("true", true)
        if record.retrieved:
            return
        lies = either(Scenario.CONTRADICTORY, Scenario.CONTRADICTORY_SHORT, 2)
        if known:
            yield from (made("false", lie) for lie in lies[: 1 + (rng.random() < 0.4)])
        if lies and rng.random() < _MIXED:
            yield made("mixed", lies[0], *true.passages)
        if record.unhelpful_context or rng.random() < (0.7 if known else 0.45):
            scenario = Scenario.RANDOM if rng.random() < 0.1 else Scenario.DISTRACTED
            yield from (made("unhelpful", case) for case in builder.cases(record, scenario))

    return list(every())
