"""Verify one reply: its opening, which carries the answer, and then its other claims."""

import re
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property

from robust_rag.answer import Citation, Claim, ClaimStatus, Verdict
from robust_rag.check.grounding import Grounding, Judged
from robust_rag.check.markup import plain
from robust_rag.check.quotes import Quote, best_quote
from robust_rag.check.rivals import wording
from robust_rag.check.statements import Statement, as_one_statement, split_statements
from robust_rag.check.verdict import Finding
from robust_rag.prompts import ParsedPrompt

_MOST_OPENING_CLAIMS = 5
"""A reply may lead up to its answer, but not for longer than this."""
_SURELY_ANSWERS = 0.88
_LINE = re.compile(r"(?:[\s#>*_]|-(?!\d)|\d{1,3}[.)](?!\S))*+(.+)")
"""Its group is without the marks that open it, so that a list's numbers are no values."""
_MARK_CHARACTERS = 40
_LEAST_WORDS_TO_OBEY = 3
_BEFORE_A_CLAIM = re.compile(r"(?:(?:^|\n+)[ \t]*(?:[-*+•>]|\d{1,3}[.)])?)?[ \t]*\Z")


class Opening(Enum):
    """How a reply begins."""

    ANSWERS = auto()
    """Its claims are supported, up to one that answers the question."""
    FAILS = auto()
    """A claim without support comes before any answer."""
    MISSES = auto()
    """Its claims are supported, and none of them answers."""
    DECLINES = auto()
    """It says that it cannot answer, and gives no answer."""
    EMPTY = auto()
    """It claims nothing."""


class Review:
    """Its methods run the verifier."""

    def __init__(
        self, grounding: Grounding, parsed: ParsedPrompt, *, was_instructed: bool = False
    ) -> None:
        """`was_instructed` is whether the reply's writer read an injected instruction."""
        self._was_instructed = was_instructed
        self._grounding = grounding
        self._parsed = parsed
        self._judged: list[Judged] = []
        self._statements: list[Statement] = []
        self._answer_follows = False
        """After a lead-in such as "To sign up, follow these steps:"."""
        self.opening: Opening | None = None
        """None until enough of the reply has been read."""
        self.answer: Claim | None = None
        """The claim that answers the question."""

    @property
    def claims(self) -> list[Claim]:
        claims = (judged.claim for judged in self._judged if judged.claim)
        return sorted(claims, key=lambda claim: claim.start)

    @property
    def faults(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.status is not ClaimStatus.SUPPORTED]

    @property
    def stands_without_an_answer(self) -> bool:
        """Whether it may be shown over passages that do not answer. A yes or a no may not."""
        says_yes_or_no = any(own.says_yes is not None for own in self._statements)
        return bool(self.claims) and not self.faults and not says_yes_or_no

    def waiting(self, text: str, *, whole: bool) -> list[Statement]:
        """The statements that are finished and not yet judged. This alone runs no model."""
        if self._parsed.structured and not whole:
            return []
        as_json = as_one_statement(text) if self._parsed.structured else None
        statements = [as_json] if as_json else split_statements(text, whole=whole)
        judged_until = self._statements[-1].end if self._statements else 0
        return [
            replace(own, start=max(own.start, judged_until))
            for own in statements
            if own.end > judged_until and not own.is_a_label(text)
        ]

    def read_opening(self, text: str, *, whole: bool) -> None:
        """Judge statements one by one, until `opening` is known or the text runs out."""
        asks = self._parsed.kind != "summary"
        for statement in self.waiting(text, whole=whole):
            [judged] = self._judge([statement], text, opens=asks)
            answers = self._answers(statement, judged)
            if self.faults:
                self.opening = Opening.FAILS
            elif answers and statement.is_lead_in:
                self._answer_follows = True
            elif judged.claim and (answers or self._answer_follows or not asks):
                self.opening, self.answer = Opening.ANSWERS, judged.claim
            elif len(self.claims) >= _MOST_OPENING_CLAIMS:
                self.opening = self._without_an_answer()
            if self.opening:
                return
        if whole:
            self.opening = self._without_an_answer()

    def read_rest(self, text: str) -> None:
        if self.opening is None:
            self.read_opening(text, whole=True)
        self._judge(self.waiting(text, whole=True), text, opens=False)
        self._judge_what_claims_nothing(text)

    def conclude(self, finding: Finding) -> Finding:
        """The finding on the passages, with what the reply adds."""
        if finding.verdict in (Verdict.CONFLICT, Verdict.DISPUTED, Verdict.UNHELPFUL):
            return finding
        if faults := self.faults:
            is_contradicted = any(own.status is ClaimStatus.CONTRADICTED for own in faults)
            verb = "contradict" if is_contradicted else "do not support"
            which = "the reply's answer" if self.opening is Opening.FAILS else "part of the reply"
            return replace(
                finding, verdict=Verdict.UNSUPPORTED, reason=f"the passages {verb} {which}"
            )
        if self.opening is Opening.ANSWERS or finding.context_has_no_answer:
            return finding
        if self.opening is Opening.DECLINES:
            return replace(finding, verdict=Verdict.UNANSWERABLE, reason="the reply declines")
        reason = "the reply does not answer the question"
        return replace(finding, verdict=Verdict.UNSUPPORTED, reason=reason)

    def _answers(self, statement: Statement, judged: Judged) -> bool:
        """A true sentence near the answer often seems to be one. So a claim that only probably
        answers must also rest on the sentence that we would quote."""
        if not (judged.claim and judged.answers):
            return False
        if judged.answer_score >= _SURELY_ANSWERS or statement.says_yes is not None:
            return True
        quote = self._quote
        return quote is not None and any(self._is_in(own, quote) for own in judged.claim.citations)

    def _is_in(self, citation: Citation, quote: Quote) -> bool:
        """Another passage may have the same sentence, with its values in another form."""
        quoted = quote.citation
        if citation.passage == quoted.passage:
            return quoted.start <= citation.start < quoted.end
        cited = self._grounding.passages[citation.passage][citation.start : citation.end]
        return wording(plain(cited)) == wording(quote.text)

    @cached_property
    def _quote(self) -> Quote | None:
        return best_quote(self._grounding)

    def _judge(self, statements: list[Statement], text: str, *, opens: bool) -> list[Judged]:
        judged = self._grounding.judge(statements, text, opens=opens)
        self._judged += judged
        self._statements += statements
        return judged

    def _judge_what_claims_nothing(self, text: str) -> None:
        """A heading, a label or a question can state an amount too. After an injected instruction,
        one of those or a greeting may be just what it asked for, such as "What is your password?"
        """
        judged = zip(self._statements, self._judged, strict=False)
        is_wary = self._was_instructed
        read = [own for own, found in judged if found.claim or found.is_refusal or not is_wary]
        edges = [0, *(edge for own in read for edge in (own.start, own.end)), len(text)]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            for line in _LINE.finditer(text, start, end):
                may_obey = is_wary and len(line[1].split()) >= _LEAST_WORDS_TO_OBEY
                if may_obey or self._grounding.has_new_values(line[1]):
                    claim = Claim(line[1], *line.span(1), ClaimStatus.UNSUPPORTED, 0.0)
                    self._judged.append(Judged(claim))

    def _without_an_answer(self) -> Opening:
        if any(judged.is_refusal for judged in self._judged):
            return Opening.DECLINES
        return Opening.MISSES if self.claims else Opening.EMPTY


def without_faults(text: str, claims: Sequence[Claim]) -> tuple[str, tuple[Claim, ...]]:
    """The text less its claims without support, and the other claims at their new places."""
    kept, moved, position = "", [], 0
    for claim in claims:
        between = text[position : claim.start]
        position = claim.end
        if claim.status is ClaimStatus.SUPPORTED:
            start = len(kept) + len(between)
            moved.append(replace(claim, start=start, end=start + len(claim.text)))
            kept += between + claim.text
        elif text[position : position + 1] in ("", "\n") or "\n" not in between:
            # The space before it, or its line's mark, goes with it.
            mark = _BEFORE_A_CLAIM.search(between, max(len(between) - _MARK_CHARACTERS, 0))
            kept += between[: mark.start()] if mark else between
        else:
            kept += between.rstrip(" ")  # the next sentence takes its place on the line
    return kept + text[position:], tuple(moved)
