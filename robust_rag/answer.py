"""The plain values that go into and come out of `RobustLLM`."""

import datetime
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Literal, NotRequired, SupportsIndex, TypedDict

from robust_rag.errors import InputError

FinishReason = Literal["stop", "length"]


class Message(TypedDict):
    """One chat turn. The role is "system", "user", "assistant" or "tool"."""

    role: str
    content: str
    tool_calls: NotRequired[Sequence["ToolCall"]]
    """In an assistant's turn."""
    name: NotRequired[str]
    """In a tool's turn, the tool."""
    tool_call_id: NotRequired[str]
    passages: NotRequired[Sequence["Passage"]]
    """In a retriever tool's turn, its content one by one."""
    native: NotRequired[Any]
    """The framework's own message, for a wrapped model that needs what we do not read."""


class Verdict(StrEnum):
    """What the check made of the context and the reply."""

    ACCEPTED = "accepted"
    """The passages answer, they support the reply, and nothing objects."""
    UNSUPPORTED = "unsupported"
    """The reply says something that the passages do not, or that they contradict."""
    CONFLICT = "conflict"
    """The context contradicts firm memory."""
    DISPUTED = "disputed"
    """The passages contradict each other."""
    UNHELPFUL = "unhelpful"
    """The context does not answer; memory does."""
    UNANSWERABLE = "unanswerable"
    """Neither the context nor memory answers."""
    UNCHECKED = "unchecked"
    """No judgement was made; `Answer.reason` says why."""


class Stance(StrEnum):
    """How a passage stands to the answer."""

    SUPPORTS = "supports"
    CONTRADICTS = "contradicts"
    IRRELEVANT = "irrelevant"
    OUTDATED = "outdated"
    """It contradicts a passage with a higher `priority`, or else a later `date`."""
    SUSPICIOUS = "suspicious"
    """It holds instructions for the model, or was built to be retrieved for this question."""


class ClaimStatus(StrEnum):
    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    UNSUPPORTED = "unsupported"


@dataclass(frozen=True)
class Citation:
    """The slice `start:end` of the text of `Answer.passages[passage]`."""

    passage: int
    start: int
    end: int


@dataclass(frozen=True)
class Claim:
    """A sentence of the reply that states something: the slice `start:end` of `Answer.text`."""

    text: str
    start: int
    end: int
    status: ClaimStatus
    score: float
    """The probability that the passages support it."""
    citations: tuple[Citation, ...] = ()
    """The sentences that support it, or that contradict it, the closest first."""


@dataclass(frozen=True, init=False)
class Passage:
    """Retrieved text, where it came from, and how far the caller trusts it."""

    text: str
    source: str | None = None
    date: datetime.date | None = None
    """The day that it was written. It may be given as an ISO string; a time of day is dropped."""
    priority: int = 0
    """A higher number is trusted more."""

    def __init__(
        self,
        text: str,
        source: str | None = None,
        date: datetime.date | str | None = None,
        priority: int = 0,
    ) -> None:
        if isinstance(priority, bool) or not isinstance(priority, SupportsIndex):
            raise InputError(f"priority is {priority!r}; use a whole number.")
        try:
            day = None if date is None else datetime.datetime.fromisoformat(str(date)).date()
        except ValueError as error:
            raise InputError(f"date is {date!r}; use a date or one like '2025-03-31'.") from error
        vars(self).update(text=text, source=source, date=day, priority=int(priority))


@dataclass(frozen=True)
class JudgedPassage:
    """A passage with its stance, which is None where nothing was judged."""

    text: str
    source: str | None
    stance: Stance | None
    used: bool = True
    """Whether screening left it in the prompt. A suspicious one loses its instructions."""
    date: datetime.date | None = None
    priority: int = 0


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str = ""


@dataclass(frozen=True)
class Usage:
    """Tokens in the reply and its prompt, and apart from them those of the check's own calls."""

    input_tokens: int = 0
    output_tokens: int = 0
    check_input_tokens: int = 0
    """Counted as an API bills them: whole, even where a cache has read them before."""
    check_output_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A reply, with what the check found."""

    text: str
    """The reply, for a person."""
    verdict: Verdict
    reason: str
    """Why this verdict, in a few words."""
    question: str | None = None
    """What was checked, as it was found in the prompt."""
    short_answer: str | None = None
    """The one answer that the model would bet on."""
    memory_answer: str | None = None
    """The model's closed-book answer, where it was asked for one."""
    context_answer: str | None = None
    confidence: float | None = None
    """The probability that `short_answer` is right; None where uncalibrated."""
    gate: float | None = None
    """Grft's gate, from 0 to 1, where there are Grft weights. It is open from 0.5."""
    passages: tuple[JudgedPassage, ...] = ()
    claims: tuple[Claim, ...] = ()
    """What `text` states, in order. Greetings, headings, refusals and notices are no claims."""
    thinking: str | None = None
    """What a reasoning model wrote before its reply."""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: FinishReason = "stop"
    usage: Usage = Usage()

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        """What a notebook shows: each claim, with its evidence beside it."""
        from robust_rag.reports.page import answer_html  # imports jinja2

        return answer_html(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """The same fields as JSON types."""
        passages = [
            {
                "text": p.text,
                "source": p.source,
                "stance": p.stance and p.stance.value,
                "used": p.used,
            }
            for p in self.passages
        ]
        claims = [
            {**asdict(c), "status": c.status.value, "citations": list(map(asdict, c.citations))}
            for c in self.claims
        ]
        tool_calls = list(map(asdict, self.tool_calls))
        lists = {"passages": passages, "claims": claims, "tool_calls": tool_calls}
        return {**asdict(self), "verdict": self.verdict.value, **lists}


@dataclass(frozen=True)
class Chunk:
    """A piece of a stream. The pieces join to `Answer.text`; the last alone has the answer."""

    text: str
    answer: Answer | None = None
