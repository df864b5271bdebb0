"""Refine steps: a framework shows one chunk at a time, with the answer so far as plain text."""

from dataclasses import dataclass, replace

from robust_rag.answer import Message, Verdict
from robust_rag.judge.recent import Recent
from robust_rag.judge.rules import Finding
from robust_rag.prompts import Reading, rag_messages


@dataclass(frozen=True)
class Earlier:
    """What lay behind an answer's text."""

    finding: Finding
    reply: str
    """The text without its notice."""
    short_answer: str | None


class RecentAnswers:
    """Recognises our own answers when they come back, with or without notices in them.

    Only the decoding thread uses it. It holds no passages.
    """

    def __init__(self) -> None:
        self._answers: Recent[Earlier] = Recent()

    def add(self, question: str, text: str, earlier: Earlier) -> None:
        self._answers.put((question, text.strip()), earlier)

    def find(self, question: str, text: str) -> Earlier:
        """An answer from elsewhere is taken to come from documents that were not checked."""
        foreign = Earlier(Finding(Verdict.UNCHECKED, "the chunk adds nothing"), text, None)
        return self._answers.get((question, text.strip())) or foreign


def combine(earlier: Finding, now: Finding) -> Finding:
    """The finding over all chunks so far, whatever their order: the weightiest stands."""
    return max(earlier, now, key=_weight)


def _weight(finding: Finding) -> int:
    if finding.context_is_silent:
        return 1 if finding.verdict is Verdict.UNHELPFUL else 0
    return {Verdict.CONFLICT: 4, Verdict.ACCEPTED: 3}.get(finding.verdict, 2)


def prompt_for(reading: Reading, earlier: Earlier, *, from_memory: bool) -> Reading:
    """The refine prompt with neither a notice nor a guess from memory posing as a document."""
    if from_memory or earlier.finding.context_is_silent:
        *persona, last = reading.without_context
        return replace(reading, messages=persona + rag_messages(last["content"], reading.passages))
    shown = (reading.existing_answer or "").strip()
    messages = [
        Message(role=m["role"], content=m["content"].replace(shown, earlier.reply.strip()))
        for m in reading.messages
    ]
    return replace(reading, messages=messages)
