"""What the selected passages say to the question, before any reply is read.

The verifier judges every question. One with a short English answer also gets a `ContextCheck`,
which extracts each passage's answer and asks the model's memory.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from robust_rag.answer import Claim, Stance, Verdict
from robust_rag.check import sides, stances, verdict
from robust_rag.check.context import ContextCheck
from robust_rag.check.matching import gives, same
from robust_rag.check.quotes import best_quote
from robust_rag.check.review import Review
from robust_rag.check.scores import Scores
from robust_rag.check.selection import Selection
from robust_rag.check.statements import Statement
from robust_rag.check.verdict import Finding
from robust_rag.prompts import ParsedPrompt

Compute = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Runs an encoder, off the event loop."""

# From which probability the passages are taken to answer, by what the answer extractor has found.
_ANSWERS_FROM = {None: 0.5, True: 0.15, False: 0.9}
_SURELY_NOT_UNDER = 0.03
_DOUBTED_UNDER = 0.2
"""Under this probability, the passages do not answer unless the extractor finds that they do."""
_DOUBTFUL = 0.3
_WORTH_QUOTING = 0.1
_SURELY_SUPPORTED = 0.9


class Screening:
    """Call `start`, and then `conclude`."""

    def __init__(
        self,
        selection: Selection,
        parsed: ParsedPrompt,
        compute: Compute,
        check: ContextCheck | None = None,
        false_alarm_rate: float = 0.0,
    ) -> None:
        """The `check` is over `selection.as_read`."""
        self.selection = selection
        self.grounding = selection.grounding
        self.check = check
        self._parsed = parsed
        self._compute = compute
        self._rate = false_alarm_rate
        self._extracted: bool | None = None
        self._probability = 1.0

    async def start(self) -> None:
        """Find out whether a reply is worth writing. The check may still be at work afterwards."""
        if not self.selection.read:
            self._probability = 0.0
        elif self._parsed.kind != "summary":
            shown = self.grounding.over(self.grounding.passages[: self._parsed.shown])
            self._probability = await self._compute(lambda: shown.answer_probability)
        if not self.check:
            return
        self.check.start(reads_passages=not self.surely_unanswered)
        if self._probability <= _DOUBTED_UNDER:
            self._extracted = await self.check.has_an_answer()
        else:
            await self.check.until_context_is_read()

    @property
    def surely_unanswered(self) -> bool:
        """Then no reply is worth writing."""
        limit = _DOUBTED_UNDER if self._extracted is False else _SURELY_NOT_UNDER
        return self._probability <= limit

    @property
    def may_answer(self) -> bool:
        """By the verifier alone."""
        return self._probability >= _ANSWERS_FROM[None]

    async def conclude(self) -> Finding:
        """The finding without disputes, which `with_disputes` adds."""
        has_memory_instead = False
        if self.check:
            found = await self.check.conclude()
            self._extracted = not found.context_has_no_answer  # memory may have confirmed them
            has_memory_instead = found.verdict is Verdict.UNHELPFUL
        answered = self._probability >= _ANSWERS_FROM[self._extracted] and not has_memory_instead
        return self._finding(answered=answered)

    def with_disputes(self, finding: Finding) -> Finding:
        """Passages that do not answer have no dispute worth the user's time."""
        selection, parsed = self.selection, self._parsed
        if finding.context_has_no_answer:
            if not (selection.sides and self.may_answer):
                return finding
            finding = self._finding(answered=True)
        finding = replace(finding, outdated=sides.listed(selection.superseded, parsed))
        if not selection.sides:
            return finding
        answers, best = sides.answers(selection, self._scores, self._rate)
        # How many passages repeat an answer says little, since anyone can write more of them.
        recalled = finding.memory_answer if finding.memory_reply else None
        read = (text for at, text in selection.sides.items() if at not in selection.unread)
        if any(gives(text, recalled, parsed.bare_question) for text in read):
            best = best if same(best, recalled, parsed.bare_question) else recalled
        return replace(
            finding,
            verdict=Verdict.DISPUTED,
            reason=verdict.DISPUTE,
            context_answer=best or finding.context_answer,
            answers=sides.listed(answers, parsed),
            sides=tuple(answers.values()),
        )

    def after_review(self, finding: Finding, review: Review) -> Finding:
        """The reply's opening can show more about the passages."""
        if review.answer:
            return self._after_an_answer(finding, review.answer)
        return self._after_a_fault(finding, review.faults[0]) if review.faults else finding

    def _after_an_answer(self, finding: Finding, answer: Claim) -> Finding:
        """A supported claim that answers may show that the passages do.

        A yes or a no shows it best, since the passages often settle one without saying it outright.
        """
        needed = _ANSWERS_FROM[None]
        if answer.score >= _SURELY_SUPPORTED:
            is_a_yes_or_no = Statement.of(answer.text).says_yes is not None
            needed = _ANSWERS_FROM[True] if is_a_yes_or_no else _DOUBTFUL
        is_mistaken = finding.context_has_no_answer and self._probability >= needed
        return self._finding(answered=True) if is_mistaken else finding

    def _after_a_fault(self, finding: Finding, fault: Claim) -> Finding:
        """A reply that gives firm memory's answer against the passages' shows a conflict."""
        scores = self._scores
        is_firm = finding.verdict is Verdict.ACCEPTED and finding.memory_reply
        if not (is_firm and finding.context_answer and scores and scores.memory_differs):
            return finding
        if not gives(fault.text, finding.memory_answer, self._parsed.bare_question):
            return finding
        return replace(finding, verdict=Verdict.CONFLICT, reason=verdict.CONTRADICTS)

    def closest_sentence(self) -> str:
        """Of passages that seem not to answer, if they may after all. It runs the verifier."""
        quote = best_quote(self.grounding) if self._probability >= _WORTH_QUOTING else None
        return quote.text if quote else ""

    def stances(
        self, finding: Finding, claims: Sequence[Claim], short_answer: str | None
    ) -> list[Stance | None]:
        """It runs the reranker."""
        selection, scores = self.selection, self._scores
        found: dict[int, Stance | None] = {}
        if claims or not finding.context_has_no_answer:
            is_summary = self._parsed.kind == "summary"
            found = stances.by_citations(selection, claims, everything_bears=is_summary)
        if scores and short_answer and not finding.context_has_no_answer:
            own = stances.by_candidates(scores, finding, short_answer, finding.cited)
            for passage, stance in zip(selection.read, own, strict=True):
                if stance is not Stance.IRRELEVANT or passage not in selection.sides:
                    found[passage] = stance
        return stances.for_every_passage(selection, found)

    @property
    def _scores(self) -> Scores | None:
        return self.check.scores if self.check else None

    def _finding(self, *, answered: bool) -> Finding:
        if scores := self._scores:
            return verdict.decide(scores, self._parsed, self._rate, answered=answered)
        if answered:
            return Finding(Verdict.ACCEPTED, verdict.ANSWERS)
        return Finding(Verdict.UNANSWERABLE, verdict.NO_ANSWER, closeness=self._probability)
