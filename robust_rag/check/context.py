"""Check one question's context: gather the evidence, score it, and reach a finding."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Protocol

from robust_rag.answer import Message
from robust_rag.check import bounds, closed_book, verdict
from robust_rag.check.calibration import Calibration
from robust_rag.check.candidates import Candidate
from robust_rag.check.evidence import Draft, Evidence, Extractor, Features, Memory, Span, Vector
from robust_rag.check.scores import Scores
from robust_rag.check.verdict import Finding
from robust_rag.generators import Session
from robust_rag.prompts import ParsedPrompt
from robust_rag.settings import Settings

CHECK_TOKENS = 170
"""The room that a check needs in the window, beyond the prompt."""
SURELY_PRIVATE = 2.0
"""The logit of a private question from which memory is not asked."""

Drafter = Callable[[Session, Sequence[Message], ParsedPrompt], Coroutine[Any, Any, Draft]]


class Check(Protocol):
    """One method's check of one question."""

    scores: Scores | None
    gate: float | None

    async def conclude(self) -> Finding: ...


StartCheck = Callable[[Session, Sequence[Message], ParsedPrompt, Settings], Check]


@dataclass(frozen=True)
class Judge:
    """The `StartCheck` of the method "robust"."""

    calibration: Calibration
    extractor: Extractor
    drafter: Drafter
    """Asks the model for a short answer from the passages, with or without Grft's gates."""
    other_rates: Sequence[float] = ()
    """Further false alarm rates at which the evidence must be enough for a verdict."""

    def __call__(
        self,
        session: Session,
        messages: Sequence[Message],
        parsed: ParsedPrompt,
        settings: Settings,
    ) -> "ContextCheck":
        return ContextCheck(self, session, messages, parsed, settings)

    def for_one_request(self) -> "Judge":
        """Its extractor reads no passage twice, though both screening and the check ask it to."""
        return replace(self, extractor=_CachingExtractor(self.extractor))

    def likely_answers(self, question: str, passages: Sequence[str]) -> list[Candidate]:
        """The different short answers that the passages give. This runs the extractor."""
        spans = [self.extractor.span(question, passage) for passage in passages]
        evidence = Evidence(question=question, passages=passages, spans=spans, private_logit=0.0)
        return [own for own in Scores(evidence, self.calibration).candidates if own.logit > 0]


class _CachingExtractor:
    def __init__(self, extractor: Extractor) -> None:
        self._extractor = extractor
        self._span = cache(extractor.span)

    def span(self, question: str, passage: str) -> Span:
        return self._span(question, passage)

    def encode(self, question: str) -> Vector:
        return self._extractor.encode(question)


class ContextCheck:
    """The judge's check of one question. Call `start`, and then `conclude`.

    Its calibration says which evidence to gather.
    """

    def __init__(
        self,
        judge: Judge,
        session: Session,
        messages: Sequence[Message],
        parsed: ParsedPrompt,
        settings: Settings,
    ) -> None:
        self._calibration = judge.calibration
        self._extractor = judge.extractor
        self._draft = partial(judge.drafter, session, messages, parsed)
        self._session = session
        self._parsed = parsed
        self._settings = settings
        self._question = parsed.bare_question
        self._rates = [settings.false_alarm_rate, *judge.other_rates]
        self._screened: asyncio.Task[Scores]
        self._recalling: asyncio.Task[Memory] | None = None
        self.scores: Scores | None = None
        self.gate: float | None = None

    def start(self, *, reads_passages: bool) -> None:
        """Passages that surely do not answer need not be read, and memory alone is asked."""
        passages = [passage.text for passage in self._parsed.passages] if reads_passages else []
        self._screened = self._session.spawn(self._score(passages))

    async def has_an_answer(self) -> bool:
        """Whether the passages do."""
        return not verdict.has_no_answer(await self._screened, self._settings.false_alarm_rate)

    async def until_context_is_read(self) -> None:
        """A reply that starts from then on goes on from what the draft has read."""
        if self._calibration.needs.prefill:
            is_read = self._session.spawn(self._session.context_is_read.wait())
            await asyncio.wait([self._screened, is_read], return_when=asyncio.FIRST_COMPLETED)

    async def conclude(self) -> Finding:
        """Add memory's evidence, and decide."""
        scores = await self._screened
        if self._recalling:
            scores = self.scores = await self._with_memory(scores, self._recalling)
        return verdict.decide(scores, self._parsed, self._settings.false_alarm_rate)

    async def confirms(self, answer: str | None) -> bool:
        return (await self._screened).is_confirmed_by(answer)

    def least_logprob(self, quiz: Features) -> float | None:
        return bounds.least_useful_logprob(self._screened.result(), quiz, max(self._rates))

    async def _score(self, passages: Sequence[str]) -> Scores:
        """Memory is asked meanwhile, and has no part in this."""
        session, calibration = self._session, self._calibration
        drafts = calibration.needs.prefill  # a draft continues the words 'The answer is "'
        drafting = session.spawn(self._draft()) if drafts and passages else None
        await asyncio.sleep(0)  # the draft goes first, so that the engine knows the request's size

        private_logit = await self._start_recall() if self._settings.use_memory else 0.0
        spans = [await self._span(passage) for passage in passages]
        draft = Draft(None, 0.0) if drafts else None
        if drafting:
            draft = await drafting
        evidence = Evidence(
            question=self._question,
            passages=passages,
            spans=spans,
            private_logit=private_logit,
            draft=draft,
            gates=calibration.gate_logits(draft),
        )
        self.gate = draft.gate if draft else None
        self.scores = Scores(evidence, calibration)
        return self.scores

    async def _span(self, passage: str) -> Span:
        return await self._session.compute(partial(self._extractor.span, self._question, passage))

    async def _start_recall(self) -> float:
        """Ask the question with no context, unless it is private. Returns the logit that it is."""
        session, calibration = self._session, self._calibration
        encoding = await session.compute(partial(self._extractor.encode, self._question))
        private_logit = calibration.private(encoding)
        if private_logit < SURELY_PRIVATE:
            recall = closed_book.Recall(session, self._question, calibration.needs, self._extractor)
            shortcuts = self if calibration.stops_early else None
            self._recalling = session.spawn(recall.memory(shortcuts))
        return private_logit

    async def _with_memory(self, scores: Scores, recalling: Awaitable[Memory]) -> Scores:
        scoring = None
        if self._calibration.needs.scoring and scores.context_answer:
            # This counts only if memory differs, but is almost free while memory takes its steps.
            scoring = self._session.spawn(
                closed_book.answer_logprob(self._session, self._question, scores.context_answer)
            )
        scores = Scores(replace(scores.evidence, memory=await recalling), self._calibration)
        if scoring and scores.memory_differs:
            evidence = replace(scores.evidence, context_answer_logprob=await scoring)
            return Scores(evidence, self._calibration)
        return scores
