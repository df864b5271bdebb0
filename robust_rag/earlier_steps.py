"""What one request takes over from the earlier steps of its chain, and leaves for the next."""

from dataclasses import replace

from robust_rag import refining
from robust_rag.answer import Answer, Passage, Verdict
from robust_rag.check.grounding import Grounding
from robust_rag.check.selection import Selection
from robust_rag.check.verdict import Finding
from robust_rag.generators import Completion
from robust_rag.notices import Notices
from robust_rag.outcome import Outcome
from robust_rag.prompts import ParsedPrompt
from robust_rag.refining import Chain, Earlier, NoticedAnswers


class EarlierSteps:
    """In a refine step or a summary tree, a framework hands our earlier answers back to us.

    In any other prompt there are no `answers`, and nothing here changes the request.
    """

    def __init__(
        self,
        noticed: NoticedAnswers,
        chain: Chain | None,
        parsed: ParsedPrompt,
        previous: Answer | None,
        notices: Notices | None,
        *,
        carries_passages: bool,
    ) -> None:
        """`previous` is this caller's last answer, whose passages this request may carry."""
        self._noticed = noticed
        self._chain = chain
        self.answers = noticed.within(chain, parsed.context)
        parsed = refining.unquoted(parsed, self.answers)
        if parsed.existing_answer:
            remembered = noticed.within(chain, parsed.existing_answer)
            # A scope remembers all of its answers with a notice, so any other is an imitation.
            notices = None if chain and chain.scope else notices
            self.answers.insert(0, refining.answer_so_far(parsed, remembered, previous, notices))
            parsed = refining.starting_over(parsed, self.so_far)
        self.carried = refining.carried_passages(parsed, previous) if carries_passages else ()
        if carried := tuple(Passage(p.text, p.source, p.date, p.priority) for p in self.carried):
            parsed = replace(parsed, passages=parsed.passages + carried, carried=len(carried))
        self.parsed = parsed
        """The prompt without our own notices, and with the carried passages."""

    @property
    def so_far(self) -> Earlier:
        """The existing answer of a refine step."""
        return self.answers[0]

    def kept_despite_news(self, own: Finding, selection: Selection) -> Completion | None:
        """The answer so far, if this chunk adds nothing to it and yet changes its notices.

        It revises `so_far` by what screening has found, which may run the verifier.
        """
        before = self.so_far
        self.answers[0] = refining.after_screening(before, selection, self.parsed, self.carried)
        has_news = selection.sides or selection.superseded or self.so_far is not before
        if has_news and refining.adds_nothing(self.parsed, self.so_far, own):
            return Completion(self.so_far.from_documents.strip())
        return None

    def combined(self, own: Finding, reply: str) -> Finding:
        """The finding over all chunks, given the one on this prompt's."""
        findings = [*(earlier.finding for earlier in self.answers), own]
        return refining.combine(findings, self.parsed.question, reply)

    def added_to(self, grounding: Grounding) -> Grounding:
        """A refined reply may also rest on what earlier steps took from their chunks."""
        texts = [earlier.from_documents for earlier in self.answers if earlier.from_documents]
        return grounding.over([*grounding.passages, *texts])

    def lend_unchecked_text_to(self, outcome: Outcome) -> bool:
        """Whether a claim cites an earlier answer, where one of them was never checked."""
        cited = (own.passage for claim in outcome.claims for own in claim.citations[:1])
        is_unchecked = any(own.finding.verdict is Verdict.UNCHECKED for own in self.answers)
        return is_unchecked and any(passage >= len(self.parsed.passages) for passage in cited)

    def remember(self, outcome: Outcome, *, is_rewritten: bool) -> None:
        """A framework may hand the text back to us, and our own words must be known again."""
        has_faults = outcome.finding.verdict is Verdict.UNSUPPORTED
        if self._chain and (outcome.label or outcome.notice or is_rewritten or has_faults):
            earlier = Earlier(
                outcome.text,
                outcome.finding,
                outcome.from_documents,
                outcome.short_answer,
                outcome.claims,
            )
            self._noticed.add(self._chain, earlier)
