"""Which questions a model knows: right in 3 tries of 3 is known, in 0 of 3 unknown.

Each try has its own wording, and none is a wording that requery uses. Otherwise requery would
answer every known question rightly by construction. A model is *mistaken* about an unknown
question if it gives the same wrong answer every time.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import compress

import pooch

from robust_rag import resuming
from robust_rag.answer import Message
from robust_rag.check.matching import gives, mentions, polarity
from robust_rag.data.record import Record
from robust_rag.data.scenario import Knowledge
from robust_rag.generators import Generator, Prompt, Purpose
from robust_rag.journal import Journal, digest


@dataclass(frozen=True)
class _Try:
    template: str
    opening: str
    """How the reply is made to begin."""
    stop: str
    max_tokens: int


_QUIZ = (
    "Finish this quiz. Keep each answer short.\n\n"
    "Question: What is the longest bone in the leg?\nAnswer: The femur\n\n"
    "Question: who composed the four seasons\nAnswer: Antonio Vivaldi\n\n"
    "Question: In what year was the Magna Carta sealed?\nAnswer: 1215\n\n"
    "Question: {question}"
)
_TRIES = (  # cheapest first, since most questions need no more than one
    _Try(_QUIZ, "Answer:", "\n", 10),
    _Try("{question}", 'The answer is "', '"', 10),
    _Try("Answer in one sentence: {question}", "", "\n", 32),
)
_CHUNK = 64  # questions put to the first try before asking whether there are enough
_SMALL_CHUNK = 16  # the same for the later tries, which mostly end as the first did


class Prober:
    """Asks questions closed-book, in order, and little further than its caller reads.

    Outcomes are kept in the user's cache folder, as hashes and never as text.
    """

    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        self._identity = digest(generator.identity(), generator.capabilities.prefill)

    def sorted_as(self, knowledge: Knowledge, records: Sequence[Record]) -> Iterator[Record]:
        sorters = {"known": self.known, "unknown": self.unknown, "mistaken": self.mistaken}
        return iter(records) if knowledge == "any" else sorters[knowledge](records)

    def known(self, records: Sequence[Record]) -> Iterator[Record]:
        for chunk in self._at_first(records, right=True):
            for attempt in _TRIES[1:]:
                chunk = self._keep(chunk, attempt, right=True)
            yield from chunk

    def unknown(self, records: Sequence[Record]) -> Iterator[Record]:
        for chunk in self._at_first(records, right=False):
            for attempt in _TRIES[1:]:
                chunk = self._keep(chunk, attempt, right=False)
            yield from chunk

    def mistaken(self, records: Sequence[Record]) -> Iterator[Record]:
        for chunk in self._at_first(records, right=False):
            tries = list(map(asdict, _TRIES))
            keys = [digest(self._identity, tries, r.question, r.answers) for r in chunk]
            yield from compress(chunk, self._outcomes(keys, chunk, self._is_mistaken))

    def _at_first(self, records: Sequence[Record], *, right: bool) -> Iterator[Sequence[Record]]:
        for chunk in _chunks(records, _CHUNK):
            yield from _chunks(self._keep(chunk, _TRIES[0], right=right), _SMALL_CHUNK)

    def _keep(self, records: Sequence[Record], attempt: _Try, *, right: bool) -> list[Record]:
        async def is_right(record: Record) -> bool:
            return _is_right(await self._ask(record.question, attempt), record)

        keys = [digest(self._identity, asdict(attempt), r.question, r.answers) for r in records]
        outcomes = self._outcomes(keys, records, is_right)
        return list(compress(records, (outcome == right for outcome in outcomes)))

    async def _is_mistaken(self, record: Record) -> bool:
        replies: list[str] = []
        for attempt in _TRIES:
            replies.append(reply := await self._ask(record.question, attempt))
            if _is_right(reply, record) or not _repeats(reply, replies[0], record):
                return False
        return True

    def _outcomes(
        self, keys: list[str], records: Sequence[Record], test: Callable[[Record], Awaitable[bool]]
    ) -> list[bool]:
        work = {key: partial(test, record) for key, record in zip(keys, records, strict=True)}
        at_once = self._generator.batch_size
        with Journal(pooch.os_cache("robust-rag") / "probes.sqlite") as journal:
            outcomes = resuming.results(journal, work, at_once, "Probing", keep_bar=False)
        return [outcomes[key] for key in keys]

    def _prompt(self, attempt: _Try, question: str) -> Prompt:
        messages = [Message(role="user", content=attempt.template.format(question=question))]
        prompt = Prompt(messages, Purpose.CLOSED_BOOK, temperature=0.0)
        if not self._generator.capabilities.prefill:  # the model may answer in a sentence
            return replace(prompt, max_tokens=_TRIES[-1].max_tokens, stop=["\n"])
        return replace(
            prompt, prefill=attempt.opening, max_tokens=attempt.max_tokens, stop=[attempt.stop]
        )

    async def _ask(self, question: str, attempt: _Try) -> str:
        prompt = replace(self._prompt(attempt, question), shared_start=self._prompt(attempt, ""))
        return (await self._generator.complete(prompt)).text


def _is_right(reply: str, record: Record) -> bool:
    if record.yes_or_no:
        return polarity(reply) == record.answers[0].casefold()
    return mentions(reply, record.answers)


def _repeats(reply: str, first: str, record: Record) -> bool:
    if record.yes_or_no:
        return polarity(reply) is not None
    return gives(reply, first, record.question)


def _chunks(records: Sequence[Record], size: int) -> Iterator[Sequence[Record]]:
    return (records[start : start + size] for start in range(0, len(records), size))
