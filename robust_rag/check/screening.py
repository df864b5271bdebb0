"""The screen step: what the passages say to the question, before any reply is read.

The verifier judges every question. One with a short English answer also gets a `Check`, which
extracts each passage's answer and asks the model's memory.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from robust_rag.answer import Claim, Stance, Verdict
from robust_rag.check import disputes, verdict
from robust_rag.check.context import Check
from robust_rag.check.grounding import Grounding
from robust_rag.check.matching import gives
from robust_rag.check.quotes import best_quote
from robust_rag.check.verdict import Finding
from robust_rag.prompts import ParsedPrompt

Compute = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Runs an encoder, off the event loop."""

# From which probability the passages are taken to answer, by what the answer extractor has found.
_ANSWERS_FROM = {None: 0.5, True: 0.15, False: 0.9}
# Under which probability no reply is worth writing.
_SURELY_NOT_UNDER = {None: 0.03, True: 0.0, False: 0.2}
_DOUBTFUL = 0.3
_WORTH_QUOTING = 0.1
_SURELY_SUPPORTED = 0.9


class Screening:
    """Call `start`, and then `conclude`."""

    def __init__(
        self,
        grounding: Grounding,
        parsed: ParsedPrompt,
        compute: Compute,
        check: Check | None = None,
        false_alarm_rate: float = 0.0,
    ) -> None:
        self.grounding = grounding
        self.check = check
        self._parsed = parsed
        self._compute = compute
        self._rate = false_alarm_rate
        self._extracted: bool | None = None
        self._probability = 1.0
        self._rivals: Sequence[disputes.Side] = ()
        self._may_dispute = True

    async def start(self) -> None:
        """Find out whether the passages answer. Memory may still be at work afterwards."""
        if self.check:
            self._extracted = await self.check.screen()
        if not self._parsed.passages:
            self._probability = 0.0
        elif self._parsed.kind != "summary":
            self._probability = await self._compute(lambda: self.grounding.answer_probability)

    @property
    def surely_unanswered(self) -> bool:
        return self._probability <= _SURELY_NOT_UNDER[self._extracted]

    async def conclude(self) -> Finding:
        has_memory_instead = False
        if self.check:
            found = await self.check.conclude()
            self._extracted = not found.context_has_no_answer  # memory may have confirmed them
            has_memory_instead = found.verdict is Verdict.UNHELPFUL
            if found.verdict is Verdict.DISPUTED:
                confirming = partial(disputes.confirmed, self.grounding, found.sides)
                self._may_dispute = await self._compute(confirming)
        answered = self._probability >= _ANSWERS_FROM[self._extracted] and not has_memory_instead
        is_disputed = self._finding(answered=answered).verdict is Verdict.DISPUTED
        if answered and not is_disputed and self._parsed.kind != "summary":
            separate = verdict.separate_passages(self._parsed)
            finding_rivals = partial(disputes.rival_sentences, self.grounding, separate)
            self._rivals = await self._compute(finding_rivals)
        return self._finding(answered=answered)

    def after_all(self, finding: Finding, answer: Claim) -> Finding:
        """A supported claim that answers may show that the passages do."""
        needed = _DOUBTFUL if answer.score >= _SURELY_SUPPORTED else _ANSWERS_FROM[None]
        is_mistaken = finding.context_has_no_answer and self._probability >= needed
        return self._finding(answered=True) if is_mistaken else finding

    def after_a_fault(self, finding: Finding, fault: Claim) -> Finding:
        """A reply that gives firm memory's answer against the passages' shows a conflict."""
        scores = self.check.scores if self.check else None
        is_firm = finding.verdict is Verdict.ACCEPTED and finding.memory_reply
        if not (is_firm and finding.context_answer and scores and scores.memory_differs):
            return finding
        if not gives(fault.text, finding.memory_answer, self._parsed.bare_question):
            return finding
        return replace(finding, verdict=Verdict.CONFLICT, reason=verdict.CONTRADICTS)

    def _finding(self, *, answered: bool) -> Finding:
        if self.check and self.check.scores:
            scores, parsed, may_dispute = self.check.scores, self._parsed, self._may_dispute
            found = verdict.decide(
                scores, parsed, self._rate, answered=answered, may_dispute=may_dispute
            )
        elif answered:
            found = Finding(Verdict.ACCEPTED, verdict.ANSWERS)
        else:
            found = Finding(Verdict.UNANSWERABLE, verdict.NO_ANSWER, closeness=self._probability)
        if not self._rivals:
            return found
        answers = (verdict.with_sources(text, [at], self._parsed) for at, text in self._rivals)
        return replace(
            found,
            verdict=Verdict.DISPUTED,
            reason=verdict.DISPUTE,
            answers="; ".join(answers),
            sides=tuple(self._rivals),
        )

    def closest_sentence(self) -> str:
        """Of passages that seem not to answer, if they may after all. It runs the verifier."""
        quote = best_quote(self.grounding) if self._probability >= _WORTH_QUOTING else None
        return quote.text if quote else ""

    def stances(self, finding: Finding, claims: Sequence[Claim]) -> list[Stance | None]:
        """Where there is no short answer: by the citations, and else by relevance."""
        everything = range(len(self._parsed.passages))
        if finding.context_has_no_answer and not claims:
            return [Stance.IRRELEVANT for _ in everything]
        cited = {
            citation.passage: Stance.SUPPORTS if claim.status == "supported" else Stance.CONTRADICTS
            for claim in sorted(claims, key=lambda claim: claim.score)
            for citation in claim.citations
        }
        for passage, _ in finding.sides:
            cited.setdefault(passage, Stance.CONTRADICTS)
        if self._parsed.kind == "summary":
            return [cited.get(passage) for passage in everything]
        units = self.grounding.documents.units
        relevant = {units[unit].passage for unit in self.grounding.relevant_units}
        return [cited.get(at, None if at in relevant else Stance.IRRELEVANT) for at in everything]
