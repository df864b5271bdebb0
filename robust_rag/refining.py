"""Our own answers, when a framework hands them back as plain text.

A refine step shows one chunk with the answer so far, and a summary tree shows the chunks'
answers as its context. Either way a notice must survive, and memory must not pose as a document.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from cachetools import LRUCache

from robust_rag.answer import Answer, Claim, JudgedPassage, Message, Passage, Stance, Verdict
from robust_rag.check.matching import gives
from robust_rag.check.quotes import best_quote
from robust_rag.check.review import without_faults
from robust_rag.check.selection import Selection
from robust_rag.check.verdict import ANSWERS, NO_ANSWER, Finding
from robust_rag.forks import BriefLock
from robust_rag.journal import digest
from robust_rag.notice_parser import read_notices
from robust_rag.notices import Notices
from robust_rag.prompts import ParsedPrompt
from robust_rag.request import Request

_MOST_CARRIED = 8
_CARRIED_FIRST = (Stance.SUPPORTS, Stance.CONTRADICTS, None, Stance.SUSPICIOUS, Stance.OUTDATED)
_CHAINS = 1024
_ANSWERS_TO_ONE = 1024
_BY_WEIGHT = (
    *(Verdict.UNANSWERABLE, Verdict.UNHELPFUL, Verdict.UNCHECKED),
    *(Verdict.UNSUPPORTED, Verdict.ACCEPTED, Verdict.CONFLICT, Verdict.DISPUTED),
)


@dataclass(frozen=True)
class Earlier:
    """What lay behind an answer's text."""

    text: str
    finding: Finding
    from_documents: str
    """The text without its notice and its unsupported claims; empty if it came from memory."""
    short_answer: str | None = None
    claims: tuple[Claim, ...] = ()

    @classmethod
    def of(cls, answer: Answer) -> Self:
        """For an answer with no notice."""
        finding = Finding(
            answer.verdict,
            answer.reason,
            answer.context_answer,
            answer.memory_answer,
            bets_on_memory=answer.short_answer != answer.context_answer,
        )
        supported, _ = without_faults(answer.text, answer.claims)
        from_documents = "" if finding.context_has_no_answer else supported
        return cls(answer.text, finding, from_documents, answer.short_answer, answer.claims)


@dataclass(frozen=True)
class Chain:
    """The calls that may recognise each other's answers to one question.

    They are those of one scope. With no scope, they are those that were given the very same string
    object as their question, as the steps of one query are on any thread or task. Another caller's
    question is another object, even if it has the same words.
    """

    question_digest: str
    scope: str | None = None
    question_id: int | None = None
    question: str = field(default="", compare=False)
    """It is held so that no other object can get its id."""

    @classmethod
    def of(cls, request: Request, parsed: ParsedPrompt) -> Self | None:
        """None if there is no scope, and the question was found inside a longer text."""
        if request.scope is not None:
            return cls(digest(parsed.question), request.scope)
        if (given := given_question(request)) is None:
            return None
        return cls(digest(parsed.question), question_id=id(given), question=given)


def given_question(request: Request) -> str | None:
    """The caller's own string, unless the question stands inside a longer text."""
    is_bare = request.context is not None and isinstance(request.messages, str)
    return request.question or (str(request.messages) if is_bare else None)


class NoticedAnswers:
    """The latest answers that carry a notice, by chain.

    What is kept of one is no more than its own text says. A document that merely imitates a notice
    is not among them.
    """

    def __init__(self) -> None:
        self._lock = BriefLock()
        self._answers: LRUCache[Chain, tuple[Earlier, ...]] = LRUCache(_CHAINS)

    def add(self, chain: Chain, earlier: Earlier) -> None:
        def if_shown(answer: str | None) -> str | None:
            return answer if answer and answer in earlier.text else None

        finding = replace(
            earlier.finding,
            context_answer=if_shown(earlier.finding.context_answer),
            answers=if_shown(earlier.finding.answers) or "",
            sides=(),
            outdated="",
            cited=(),
            quote=if_shown(earlier.finding.quote) or "",
        )
        short = earlier.short_answer
        short = short if short == finding.memory_answer else if_shown(short)
        kept = replace(earlier, text=earlier.text.strip(), finding=finding, short_answer=short)
        others = [answer for answer in self._in(chain) if answer.text != kept.text]
        with self._lock:
            self._answers[chain] = (kept, *others[: _ANSWERS_TO_ONE - 1])

    def within(self, chain: Chain | None, text: str) -> list[Earlier]:
        """Those that the text quotes whole, longest first."""
        if chain is None:
            return []
        found = [answer for answer in self._in(chain) if answer.text in text]
        return sorted(found, key=lambda answer: -len(answer.text))

    def _in(self, chain: Chain) -> tuple[Earlier, ...]:
        with self._lock:
            return self._answers.get(chain, ())


def answer_so_far(
    parsed: ParsedPrompt,
    remembered: Sequence[Earlier],
    previous: Answer | None,
    notices: Notices | None,
) -> Earlier:
    """What lay behind a refine step's existing answer.

    `remembered` are answers of this chain, and `previous` is this caller's last one. If neither
    has the text, its `notices` are read.
    """
    text = (parsed.existing_answer or "").strip()
    for earlier in remembered:
        if earlier.text == text:
            return earlier
    noticed = read_notices(text, notices) if notices else None
    if previous and _gave_the_existing_answer(previous, parsed):
        if not noticed or noticed.finding.verdict not in (previous.verdict, Verdict.UNCHECKED):
            return Earlier.of(previous)
        finding = replace(
            noticed.finding,
            verdict=previous.verdict,
            reason=previous.reason,
            context_answer=previous.context_answer,
            memory_answer=previous.memory_answer,
            bets_on_memory=previous.short_answer != previous.context_answer,
        )
        return Earlier(
            text, finding, noticed.from_documents, previous.short_answer, previous.claims
        )
    if noticed:
        finding = noticed.finding
        return Earlier(text, finding, noticed.from_documents, finding.context_answer)
    return Earlier(text, Finding(Verdict.UNCHECKED, "the chunk adds nothing"), text)


def carried_passages(parsed: ParsedPrompt, previous: Answer | None) -> tuple[JudgedPassage, ...]:
    """In a refine step, the passages of earlier steps that bore on the question.

    Without them, no chunk could be found to dispute an earlier one.
    """
    if not (previous and _gave_the_existing_answer(previous, parsed)):
        return ()
    bearing = [own for own in previous.passages if own.stance is not Stance.IRRELEVANT]
    bearing.sort(key=lambda passage: _CARRIED_FIRST.index(passage.stance))
    return tuple(bearing[:_MOST_CARRIED])


def after_screening(
    so_far: Earlier, selection: Selection, parsed: ParsedPrompt, carried: Sequence[JudgedPassage]
) -> Earlier:
    """The answer so far, without a dispute, since screening has judged that anew.

    If it may rest on a passage that has now been set aside, the best sentence of the other earlier
    passages takes its place. That runs the verifier.
    """
    places = dict(enumerate(carried, parsed.shown))
    set_aside = selection.unread & (selection.stances.keys() | selection.sides.keys())
    set_aside |= {at for at in places if not selection.grounding.passages[at]}
    if any(places[at].used for at in set_aside & places.keys()):
        texts = [selection.grounding.passages[at] for at in places if at not in selection.unread]
        if quote := best_quote(selection.grounding.over(texts)):
            return Earlier(so_far.text, Finding(Verdict.ACCEPTED, ANSWERS), quote.text)
        return Earlier(so_far.text, Finding(Verdict.UNANSWERABLE, NO_ANSWER), "")
    if so_far.finding.verdict is not Verdict.DISPUTED:
        return so_far
    return replace(
        so_far, finding=replace(so_far.finding, verdict=Verdict.ACCEPTED, reason=ANSWERS)
    )


def _gave_the_existing_answer(previous: Answer, parsed: ParsedPrompt) -> bool:
    text = (parsed.existing_answer or "").strip()
    is_same = _as_json(previous.text.strip()) == _as_json(text)
    return bool(text) and is_same and previous.question == parsed.question


def adds_nothing(parsed: ParsedPrompt, so_far: Earlier, own: Finding) -> bool:
    """Whether a refine step can give the answer so far again."""
    text = parsed.existing_answer or ""
    comes_closer = own.quote and _weight(own) > _weight(so_far.finding)
    fits_the_format = parsed.schema is None or _as_json(text) is not text
    return own.context_has_no_answer and not comes_closer and fits_the_format


def _as_json(text: str) -> object:
    """A framework hands JSON back in its own spacing."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def unquoted(parsed: ParsedPrompt, quoted: Sequence[Earlier]) -> ParsedPrompt:
    """The prompt with only what came from documents left of the answers in its context."""
    if not quoted:
        return parsed

    def cleaned(text: str) -> str:
        for earlier in quoted:
            text = text.replace(earlier.text, earlier.from_documents.strip())
        return text

    messages = [Message(role=m["role"], content=cleaned(m["content"])) for m in parsed.messages]
    passages = tuple(Passage(p) for p in cleaned(parsed.context).split("\n\n") if p.strip())
    first = parsed.as_first and unquoted(parsed.as_first, quoted)
    return replace(parsed, messages=messages, passages=passages, listed=False, as_first=first)


def starting_over(parsed: ParsedPrompt, so_far: Earlier) -> ParsedPrompt:
    """With nothing to refine, a small model copies a refine template and gives no answer. So the
    prompt becomes a first step's, and only then does it keep `as_first`."""
    first = parsed.as_first
    has_nothing = so_far.finding.context_has_no_answer and not so_far.from_documents.strip()
    if first is None or parsed.unchecked or not has_nothing:
        return replace(parsed, as_first=None)
    return replace(
        parsed, messages=first.messages, structured=parsed.structured or first.structured
    )


def refine_messages(parsed: ParsedPrompt, earlier: Earlier, own: Finding) -> list[Message]:
    """The user's refine prompt. Where no document has answered yet, this chunk's answer stands in,
    since a small model often just repeats the answer so far."""
    if parsed.as_first:
        return parsed.messages
    shown = (parsed.existing_answer or "").strip()
    instead = earlier.from_documents.strip() or own.context_answer or "(none yet)"
    # A short answer may stand in the chunk or the question too, and those must not change.
    messages = list(parsed.messages)

    def holds_the_chunk(turn: tuple[int, Message]) -> bool:
        return any(own.text in turn[1]["content"] for own in parsed.passages[: parsed.shown])

    # A chat's earlier turns may have the same words, so the chunk's own message comes first.
    latest_first = reversed(list(enumerate(messages)))
    for index, message in sorted(latest_first, key=holds_the_chunk, reverse=True):
        masked = content = message["content"]
        for text in (*(passage.text for passage in parsed.passages), parsed.question):
            masked = masked.replace(text, "\0" * len(text), 1)
        if (at := masked.rfind(shown)) >= 0:
            changed = content[:at] + instead + content[at + len(shown) :]
            messages[index] = Message(role=message["role"], content=changed)
            break
    return messages


def combine(findings: Sequence[Finding], question: str, reply: str = "") -> Finding:
    """The finding over all chunks, whatever their order: the weightiest, then the reply's own."""
    found = max(findings, key=lambda f: (_weight(f), gives(reply, f.context_answer, question)))
    if found.verdict is Verdict.UNSUPPORTED:  # that was said of an earlier reply, not of this one
        found = replace(found, verdict=Verdict.ACCEPTED, reason=ANSWERS)
    return replace(found, claims="")


def weightiest(answers: Sequence[Earlier]) -> Earlier:
    return max(answers, key=lambda answer: _weight(answer.finding))


def _weight(finding: Finding) -> tuple[int, float]:
    return _BY_WEIGHT.index(finding.verdict), finding.closeness
