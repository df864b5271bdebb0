"""What a request has come to, and the `Answer` that is made of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from robust_rag.answer import Answer, Claim, JudgedPassage, Stance, Usage
from robust_rag.check import stances
from robust_rag.check.verdict import Finding
from robust_rag.generators import Completion
from robust_rag.prompts import ParsedPrompt


@dataclass(frozen=True)
class Outcome:
    """A reply, between the label before it and the notice after it."""

    finding: Finding
    reply: Completion
    short_answer: str | None = None
    label: str = ""
    notice: str = ""
    from_documents: str = ""
    """What a later refine step may take as coming from the passages."""
    claims: tuple[Claim, ...] = ()

    @property
    def text(self) -> str:
        return self.label + self.reply.text + self.notice

    def to_answer(self, parsed: ParsedPrompt, usage: Usage, gate: float | None) -> Answer:
        """With no stances and no confidence yet."""
        return Answer(
            text=self.text,
            verdict=self.finding.verdict,
            reason=self.finding.reason,
            question=parsed.question or None,
            short_answer=self.short_answer,
            memory_answer=self.finding.memory_answer,
            context_answer=self.finding.context_answer,
            gate=gate,
            passages=tuple(
                JudgedPassage(p.text, p.source, None, date=p.date, priority=p.priority)
                for p in parsed.passages
            ),
            claims=tuple(cited_within(claim, len(parsed.passages)) for claim in self.claims),
            thinking=self.reply.thinking,
            tool_calls=self.reply.tool_calls,
            finish_reason=self.reply.finish_reason,
            usage=usage,
        )

    def stances(self, parsed: ParsedPrompt, own: Finding) -> Sequence[Stance | None]:
        """For the Grft paper's methods. `own` is the finding without earlier refine steps."""
        texts = [passage.text for passage in parsed.passages]
        if own.context_has_no_answer:
            return [Stance.IRRELEVANT] * len(texts)
        if not self.short_answer:
            return [None] * len(texts)
        return stances.by_words(texts, parsed.question, self.finding, self.short_answer)


def cited_within(claim: Claim, passages: int) -> Claim:
    return replace(claim, citations=tuple(own for own in claim.citations if own.passage < passages))


def with_stances(
    answer: Answer, found: Sequence[Stance | None], unread: Collection[int] = ()
) -> Answer:
    pairs = enumerate(zip(answer.passages, found, strict=True))
    judged = (replace(own, stance=stance, used=at not in unread) for at, (own, stance) in pairs)
    return replace(answer, passages=tuple(judged))


def count_usage(reply: Completion, calls: Sequence[Completion], prompt_tokens: int | None) -> Usage:
    """Every call but the one that wrote the reply is the check's.

    Where the check wrote the reply itself, `prompt_tokens` stands in for the reply's prompt.
    """
    written = reply if reply.input_tokens else Completion("")
    return Usage(
        input_tokens=reply.input_tokens or prompt_tokens or 0,
        output_tokens=reply.output_tokens,
        check_input_tokens=sum(call.input_tokens for call in calls) - written.input_tokens,
        check_output_tokens=sum(call.output_tokens for call in calls) - written.output_tokens,
    )
