"""Run methods on cases, in one batch, keeping each result as it arrives."""

import asyncio
import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import asdict, dataclass
from queue import SimpleQueue

from robust_rag import background
from robust_rag.answer import Verdict
from robust_rag.check.matching import gives, polarity
from robust_rag.check.short_answers import DRAFT_OPENING, SHORTEN, shorten, tidy
from robust_rag.data.cases import Case
from robust_rag.data.record import Record
from robust_rag.errors import PromptTooLongError
from robust_rag.evaluate.prompts import PromptName
from robust_rag.evaluate.trial import Bench, Method, Said, Trial
from robust_rag.generators import Prompt, Session
from robust_rag.journal import Journal, digest
from robust_rag.progress import track

log = logging.getLogger(__name__)

_DECIDE = '. So the answer, yes or no, is "'
_FEW_WORDS = 3
_Result = tuple[str, object]  # a key, and what to keep under it


@dataclass(frozen=True)
class Prediction:
    text: str
    committed: str
    """The one answer that the method would bet on."""
    verdict: str | None
    """None for a method that gives none."""
    gate: float | None
    confidence: float | None = None
    verdicts: Mapping[str, str] | None = None
    """By false_alarm_rate, for a method that takes one."""


@dataclass(frozen=True)
class Outcome:
    case: Case
    predictions: dict[str, Prediction]
    """By the method's label."""


@dataclass(frozen=True)
class Runner:
    journal: Journal
    prompt: PromptName
    max_tokens: int

    def run(self, methods: Sequence[Method], cases: Sequence[Case], *, quiet: bool = False) -> None:
        """Make the predictions that the journal lacks, one model after another."""
        for bench in dict.fromkeys(method.bench for method in methods):
            # Those with a gate go first: they must read the prompt, and others can go on from it.
            ours = sorted((m for m in methods if m.bench is bench), key=lambda m: not m.config)
            todo = []
            planned: set[str] = set()  # cases can share a prediction, as under closed-book
            for case in cases:
                keyed = {self.key(method, case): method for method in ours}
                new = {
                    k: m for k, m in keyed.items() if k not in planned and not self.journal.get(k)
                }
                planned |= new.keys()
                todo += [(case, new)] if new else []
            label = ours[0].label if len(ours) == 1 else f"{len(ours)} methods"
            total = len(cases) * len(ours)
            with closing(self._arriving(bench, todo)) as results:
                tracked = results if quiet else track(results, label, total, total - len(planned))
                for key, value in tracked:
                    self.journal.put(key, value)

    def outcomes(self, methods: Sequence[Method], cases: Sequence[Case]) -> list[Outcome]:
        """After `run`. A case too long for one method is left out for all."""
        outcomes = []
        for case in cases:
            stored = {m.label: self.journal.get(self.key(m, case)) for m in methods}
            if "too long" not in stored.values():
                outcomes.append(Outcome(case, {k: Prediction(**v) for k, v in stored.items()}))
        if left_out := len(cases) - len(outcomes):
            log.warning(f"Leaving out {left_out} cases that are too long for the model's window.")
        return outcomes

    def trial(self, bench: Bench, case: Case) -> Trial:
        return Trial(bench, case.record.question, case.dated_passages, self.prompt, self.max_tokens)

    def key(self, method: Method, case: Case) -> str:
        passages = () if method.name == "closed-book" else case.passages + case.dates
        asked = (case.record.question, case.record.yes_or_no, passages)
        return digest(method.identity, self.prompt, self.max_tokens, asked)

    def _arriving(
        self, bench: Bench, todo: Sequence[tuple[Case, dict[str, Method]]]
    ) -> Generator[_Result, None, None]:
        """Each prediction as soon as it is made: a whole batch of cases can take half an hour."""
        arrivals: SimpleQueue[_Result | Future[None]] = SimpleQueue()

        async def predict_all() -> None:
            waiting = iter(todo)

            async def worker() -> None:
                for case, methods in waiting:
                    await self._predict(bench, case, methods, arrivals.put)

            workers = [asyncio.create_task(worker()) for _ in range(bench.generator.batch_size)]
            try:
                await asyncio.gather(*workers)
            finally:
                for task in workers:
                    task.cancel()

        running = background.submit(predict_all())
        running.add_done_callback(arrivals.put)
        try:
            while not isinstance(arrival := arrivals.get(), Future):
                yield arrival
            arrival.result()  # raises the error, if there was one
        finally:
            running.cancel()

    async def _predict(
        self, bench: Bench, case: Case, methods: dict[str, Method], give: Callable[[_Result], None]
    ) -> None:
        with closing(self.trial(bench, case)) as trial:
            for key, method in methods.items():
                try:
                    said = await method.reply(trial)
                    committed = await commit(said, case.record, trial.session)
                    judged = said.verdict, said.gate, said.confidence, said.verdicts
                    give((key, asdict(Prediction(said.text, committed, *judged))))
                except PromptTooLongError:
                    give((key, "too long"))


async def commit(said: Said, record: Record, session: Session) -> str:
    """The method's own short answer, or else one found the way that `RobustLLM` finds its own.

    That is a drafted answer if the reply bears it out, and otherwise the reply boiled down.
    """
    if said.verdict is Verdict.UNANSWERABLE:
        return ""
    lead, prefills = said.text.rstrip(". \n"), session.generator.capabilities.prefill
    if record.yes_or_no:
        stated = polarity(said.short_answer or "") or polarity(said.text)
        if not stated and prefills:
            stated = polarity(await said.finish(lead + _DECIDE))
        return stated or ""
    if said.short_answer or len(lead.split()) <= _FEW_WORDS:
        return said.short_answer or lead.strip()
    if not prefills:
        return await shorten(session, Prompt([]), said.text, record.question) or ""
    drafted = tidy(await said.finish(DRAFT_OPENING))
    if drafted and gives(said.text, drafted, record.question):
        return drafted
    return tidy(await said.finish(lead + SHORTEN)) or drafted or ""
