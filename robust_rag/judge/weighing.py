"""The judge's heads, each on the evidence and on the logits of those before it."""

import math
from functools import cached_property

from robust_rag.adapters.calibration import Calibration
from robust_rag.check.matching import agree, gives, mentions, new_words, same, words
from robust_rag.judge import signs
from robust_rag.judge.evidence import Evidence
from robust_rag.judge.sides import Side, find_sides, votes
from robust_rag.judge.signs import Signs, clipped, sigmoid


class Weighing:
    """Nothing is worked out until it is asked for, so calibration can fit the heads in turn."""

    def __init__(self, evidence: Evidence, calibration: Calibration) -> None:
        self.evidence = evidence
        self.calibration = calibration
        self._heads = calibration.heads
        self._question = evidence.question

    @cached_property
    def passage_signs(self) -> list[Signs]:
        pairs = zip(self.evidence.passages, self.evidence.spans, strict=True)
        return [signs.of_passage(self._question, passage, span) for passage, span in pairs]

    @cached_property
    def answering(self) -> list[float]:
        """For each passage, the logit that it answers."""
        return list(map(self._heads["answers"], self.passage_signs))

    @cached_property
    def sides(self) -> list[Side]:
        return find_sides(self.evidence, self.answering)

    @cached_property
    def stating(self) -> Side | None:
        """The side that the model took, if that likely answers, or else the surest."""
        taken = (s for s in self.sides if s.logit > 0 and self._same(s.answer, self.evidence.draft))
        return next(taken, self.sides[0] if self.sides else None)

    @property
    def stated(self) -> str | None:
        """The context's answer."""
        return self.stating.answer if self.stating else None

    @property
    def answer_is_in_question(self) -> bool:
        """As in "A or B?". Answers are compared by the words that they add, and this adds none."""
        surest = max(self.answering)
        chosen = "or" in words(self._question) and mentions(
            self._question, [self.evidence.draft or ""]
        )
        return chosen or surest > max(self._surest, 0)

    @property
    def guessing(self) -> bool:
        """Whether the model answers from outside the passages, where it cannot know."""
        evidence = self.evidence
        return evidence.local > 0 and not gives(evidence.context, evidence.draft, self._question)

    def silence_signs(self) -> Signs:
        return signs.of_silence(self.evidence, self._surest, self.stated)

    @cached_property
    def silent(self) -> float:
        return self._heads["silent"](self.silence_signs())

    @property
    def has_memory(self) -> bool:
        memory = self.evidence.memory
        return bool(memory and new_words(memory.answer or "", self._question))

    @cached_property
    def recalled(self) -> float:
        if not self.has_memory:
            return -math.inf
        return self._heads["recalled"](signs.of_memory(self.evidence))

    @cached_property
    def disagrees(self) -> bool:
        """The context and memory each have an answer, and the two differ."""
        memory, stated = self.evidence.memory, self.stated
        if not (memory and stated and self.has_memory) or self._same(stated, memory.answer):
            return False
        return not agree(stated, memory.sentence or stated, self._question)

    def conflict_signs(self) -> Signs:
        return signs.of_conflict(self.evidence, self.recalled, self._surest)

    @cached_property
    def conflict(self) -> float:
        return self._heads["conflict"](self.conflict_signs()) if self.disagrees else -math.inf

    @cached_property
    def readings(self) -> list[str]:
        """The short answers that the passages or the draft put forward."""
        found = [self.stated, self.evidence.draft, *(s.answer for s in self.sides if s.logit > 0)]
        return [a for a in dict.fromkeys(found) if a and new_words(a, self._question)]

    def confidence(self, answer: str | None) -> float:
        """The probability that this short answer is right."""
        head = self._heads["right" if self.evidence.memory else "right_alone"]
        return sigmoid(head(self.answer_signs(answer))) if answer else 0.0

    def answer_signs(self, answer: str) -> Signs:
        evidence = self.evidence
        own = next((side for side in self.sides if self._same(side.answer, answer)), None)
        rivals = sum(sigmoid(side.logit) for side in self.sides if side is not own)
        drafted = self._same(answer, evidence.draft)
        present = gives(evidence.context, answer, self._question)
        found: Signs = {
            "in_context": present,
            "is_read": bool(own),
            "passage_answers": sigmoid(own.logit) if own else 0,
            "span_logprob": clipped(evidence.spans[own.passages[0]].logprob, 4) if own else 0,
            "votes": math.log(votes(own, evidence.passages)) if own else 0,
            "rivals": min(rivals, 2),
            "is_drafted": drafted,
            "is_read_and_drafted": drafted and bool(own),
            "draft_logprob": drafted * clipped(evidence.draft_logprob, 4),
            "in_silent_context": present * sigmoid(self.silent),
            "shorter_than_read": own is not None and len(words(answer)) < len(words(own.answer)),
        }
        if not evidence.memory:
            return found
        remembered, recalled = self._same(answer, evidence.memory.answer), sigmoid(self.recalled)
        backed = any(
            s.logit > 0 and self._same(s.answer, evidence.memory.answer) for s in self.sides
        )
        against = clipped(self.conflict, 6) if self.disagrees else 0
        return found | {
            "is_memory": remembered,
            "memory_recalled": remembered * clipped(self.recalled, 6),
            "memory_in_context": remembered and present,
            "memory_in_silence": remembered * sigmoid(self.silent),
            "memory_in_conflict": remembered * against * (1 - sigmoid(self.silent)),
            "against_memory": (not remembered) * recalled,
            "against_backed_memory": (not remembered and backed) * recalled,
            "against_memory_in_conflict": (not remembered) * sigmoid(self.conflict),
        }

    @property
    def _surest(self) -> float:
        return self.sides[0].logit if self.sides else -math.inf

    def _same(self, first: str | None, second: str | None) -> bool:
        return same(first, second, self._question)
