"""The verify step and the notices: what becomes of a reply, once its opening has been read."""

from dataclasses import dataclass, replace
from functools import partial

from robust_rag.answer import Claim, ClaimStatus, Verdict
from robust_rag.check.grounding import Grounding
from robust_rag.check.markup import plain
from robust_rag.check.matching import gives
from robust_rag.check.quotes import Quote, best_quote
from robust_rag.check.review import Opening, Review, without_faults
from robust_rag.check.screening import Compute
from robust_rag.check.verdict import Finding
from robust_rag.check.wording import Wording
from robust_rag.generators import Completion
from robust_rag.held_reply import Emit, HeldReply
from robust_rag.outcome import Outcome
from robust_rag.prompts.language import language_of

_NAMED_CLAIMS = 3
_NAMED_CHARACTERS = 120
_WORDS_THAT_SHOW_A_LANGUAGE = 4


@dataclass(frozen=True)
class Verification:
    """Each method shows its outcome's reply. The pipeline shows the notice."""

    review: Review
    grounding: Grounding
    """Over this prompt's own passages, which are the ones to quote."""
    wording: Wording
    """In the question's language."""
    compute: Compute
    emit: Emit
    leaves_out: bool
    """Whether every claim is held, and those without support are left out."""

    async def outcome(self, reply: HeldReply, finding: Finding) -> Outcome:
        if self.review.opening is not Opening.ANSWERS and not finding.context_has_no_answer:
            if quote := await self.compute(
                partial(best_quote, self.grounding, finding.context_answer)
            ):
                finding = replace(finding, quote=quote.text)
            if quote and self.wording.fill("quoted", finding) and self._gives_way(finding):
                reply.abandon()
                return self._quoted(quote, finding)
        return await self._kept(reply, finding)

    def _gives_way(self, finding: Finding) -> bool:
        """A reply stays if the passages support it, or if a notice will set its answer beside the
        other one."""
        if self.review.opening is not Opening.FAILS:
            return not self.review.claims
        sides = list(finding.sides)
        if finding.verdict is Verdict.CONFLICT:
            sides = [finding.context_answer or "", finding.memory_answer or ""]
        text, question = self.review.faults[0].text, self.grounding.question
        is_a_side = any(gives(text, answer, question) for answer in sides)
        return not (is_a_side and self.wording.after_reply(replace(finding, outdated="")))

    def _quoted(self, quote: Quote, finding: Finding) -> Outcome:
        finding = self.review.conclude(finding)
        if finding.verdict is Verdict.UNANSWERABLE:  # the model declined, and we need not
            finding = replace(finding, verdict=Verdict.UNSUPPORTED)
        self.emit(text := self.wording.fill("quoted", finding))
        start = text.find(quote.text)
        end = start + len(quote.text)
        claim = Claim(quote.text, start, end, ClaimStatus.SUPPORTED, 1.0, (quote.citation,))
        return Outcome(
            finding,
            Completion(text),
            notice=self.wording.after_reply(finding),
            from_documents=quote.text,
            claims=(claim,) if start >= 0 else (),
        )

    async def _kept(self, held: HeldReply, finding: Finding) -> Outcome:
        review = self.review
        reply = await (held.whole() if self.leaves_out else held.stream())
        await self.compute(partial(review.read_rest, reply.text))
        supported, supported_claims = without_faults(reply.text, review.claims)
        claims = tuple(review.claims)
        if self.leaves_out:
            if review.opening is not Opening.FAILS:
                reply, claims = replace(reply, text=supported), supported_claims
            self.emit(reply.text)

        wording = self.wording
        if len(reply.text.split()) >= _WORDS_THAT_SHOW_A_LANGUAGE:
            wording = wording.in_language(language_of(reply.text))
        if finding.context_has_no_answer:
            finding = replace(finding, claims=_named(claims))
            notice = wording.after_reply(finding) + wording.paragraph(finding, "unanswered")
            if review.opening is Opening.FAILS:  # it is shown because the user wants no refusal
                notice = ""
            return Outcome(finding, reply, notice=notice, claims=claims)

        has_both_answers = finding.verdict is not Verdict.ACCEPTED
        named = claims
        if review.opening is Opening.FAILS and has_both_answers:  # its own notice speaks of it
            named = tuple(claim for claim in claims if claim != review.faults[0])
        concluded = replace(review.conclude(finding), claims=_named(named))
        notice = wording.after_reply(concluded)
        adds_a_quote = bool(finding.quote) and finding.quote not in plain(reply.text)
        if review.opening is not Opening.ANSWERS and adds_a_quote and not has_both_answers:
            notice += wording.overlooked(concluded)
        return Outcome(concluded, reply, notice=notice, from_documents=supported, claims=claims)


def _named(claims: tuple[Claim, ...]) -> str:
    """The first few without support, in quotation marks."""
    faults = (own for own in claims if own.status is not ClaimStatus.SUPPORTED)
    texts = list(dict.fromkeys(" ".join(claim.text.split()) for claim in faults))
    shown = [
        f'"{text[:_NAMED_CHARACTERS]}…"' if len(text) > _NAMED_CHARACTERS else f'"{text}"'
        for text in texts[:_NAMED_CLAIMS]
    ]
    more = len(texts) - len(shown)
    return "; ".join(shown) + (f" (+{more})" if more else "")
