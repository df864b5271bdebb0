"""Choose cases whose questions and subjects no training saw."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from robust_rag.check.matching import mentions, words
from robust_rag.data.cases import Case, CaseBuilder, is_long
from robust_rag.data.knowledge import Prober
from robust_rag.data.record import Record
from robust_rag.data.scenario import FIVE, SHORT_FORM, Scenario
from robust_rag.data.selection import usable
from robust_rag.generators import Generator
from robust_rag.retrieval.dense import Encoder, Vectors, nearest

_PARAPHRASE = 0.8  # the cosine from which two questions with one answer count as the same


class Seen:
    """Holds a record that repeats a training subject, or a training question in any words."""

    def __init__(self, records: Sequence[Record], encoder: Encoder) -> None:
        self._records, self._encode = records, encoder
        self._subjects = {tuple(words(r.subject)) for r in records if r.subject}
        self._found: dict[Record, bool] = {}

    def __contains__(self, record: Record) -> bool:
        if self._records and record not in self._found:
            subject = record.subject and tuple(words(record.subject))
            self._found[record] = subject in self._subjects or self._is_paraphrase(record)
        return self._found.get(record, False)

    def _is_paraphrase(self, record: Record) -> bool:
        query = self._encode([record.question])
        return any(
            query[0] @ self._vectors[i] > _PARAPHRASE
            and mentions(" | ".join(self._records[i].answers), record.answers)
            for i in nearest(query, self._vectors, 5)[0]
        )

    @cached_property
    def _vectors(self) -> Vectors:
        return self._encode([record.question for record in self._records])


def cases(
    generator: Generator,
    records: Sequence[Record],
    builder: CaseBuilder,
    seen: Seen,
    wanted: Mapping[Scenario, int],
) -> list[Case]:
    """The first cases of each scenario, up to the number wanted."""
    prober, fit = Prober(generator), list(filter(usable, records))

    def suits(record: Record, scenario: Scenario) -> bool:
        """What can be told without probing, which is slow."""
        if SHORT_FORM.get(scenario) in wanted:  # then one sentence counts as short alone
            false = None if scenario.true_context else record.false_context
            return is_long(false or record.context)
        needs_hit = scenario in (Scenario.DISTRACTED, Scenario.UNANSWERABLE, Scenario.IRRELEVANT)
        return not (record.yes_or_no and needs_hit and not record.unhelpful_context)

    def every(scenario: Scenario) -> Iterator[Case]:
        suitable = prober.sorted_as(scenario.knowledge, [r for r in fit if suits(r, scenario)])
        for record in records if scenario is Scenario.AS_GIVEN else suitable:
            if record not in seen:
                yield from builder.cases(record, scenario)

    return [case for scenario, n in wanted.items() for case in islice(every(scenario), n)]


def with_knowledge(generator: Generator, chosen: Sequence[Case]) -> list[Case]:
    """Sets `known` in the scenarios that take any question. This probes, which is slow."""
    open_ones = {case.record.question: case.record for case in chosen if case.scenario in FIVE}
    known = {record.question for record in Prober(generator).known(list(open_ones.values()))}
    return [
        replace(c, known=c.record.question in known) if c.scenario in FIVE else c for c in chosen
    ]
