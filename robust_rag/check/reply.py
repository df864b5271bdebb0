"""Compare the model's reply with what the check found in the passages."""

from dataclasses import dataclass

from robust_rag.answer import Verdict
from robust_rag.check.matching import gives, new_words, same
from robust_rag.check.scores import SURE, Scores
from robust_rag.check.verdict import Finding
from robust_rag.generators import Completion
from robust_rag.settings import Settings


@dataclass(frozen=True)
class ReplyCheck:
    reply: Completion
    question: str
    documents: str
    """The passages, and what earlier refine steps took from theirs."""
    scores: Scores | None
    """None under the Grft paper's methods."""
    settings: Settings

    def supported_answer(self, *others: str | None) -> str | None:
        """The likeliest of the proposed answers that the reply gives."""
        scores = self.scores
        proposed = sorted(scores.proposed_answers, key=scores.confidence)[::-1] if scores else []
        return next((answer for answer in (*proposed, *others) if self._gives(answer)), None)

    def overlooks(self, finding: Finding, short: str | None) -> bool:
        """Whether the passages have an answer that the reply passes over."""
        answer, question = finding.context_answer, self.question
        if not self.scores or not answer or self._gives(answer):
            return False
        if finding.verdict is not Verdict.ACCEPTED:
            return finding.verdict is Verdict.CONFLICT
        if same(short, answer, question):
            # Unless the caller has cut it short, the reply should have said so.
            whole = self.reply.finish_reason == "stop" and not self.settings.stops
            return whole and not self._gives(short)
        if not self.is_in_documents(short):
            return bool(new_words(short or "", question))
        # "Lyon has replaced Paris" holds the old answer too.
        sure = [candidate.answer for candidate in self.scores.candidates if candidate.logit > SURE]
        return answer in sure and not any(same(short, other, question) for other in sure)

    def is_in_documents(self, answer: str | None) -> bool:
        return gives(self.documents, answer, self.question)

    def likelier(self, context_answer: str | None, reply_answer: str | None) -> str | None:
        """Which to bet on, where the reply passes over the passages' answer."""
        assert self.scores
        if not self.settings.use_memory or self.settings.on_conflict == "context":
            return context_answer
        return max(context_answer, reply_answer, key=self.scores.confidence)

    def _gives(self, answer: str | None) -> bool:
        return gives(self.reply.text, answer, self.question)


def answer_by_verdict(finding: Finding, settings: Settings) -> str | None:
    """The short answer where the reply does not decide it."""
    if finding.verdict is Verdict.CONFLICT:
        by_setting = {"both": finding.bets_on_memory, "memory": True, "context": False}
        from_memory = by_setting[settings.on_conflict]
    else:
        from_memory = finding.verdict is Verdict.UNHELPFUL
    return finding.memory_answer if from_memory else finding.context_answer
