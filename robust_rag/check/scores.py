"""Turn evidence into logits. Each head reads features, and the logits of the heads before it."""

import math
from functools import cached_property

from robust_rag.check import features
from robust_rag.check.calibration import Calibration
from robust_rag.check.candidates import Candidate, find_candidates, votes
from robust_rag.check.evidence import Evidence, Features
from robust_rag.check.features import clipped, sigmoid
from robust_rag.check.matching import agree, gives, mentions, new_words, same, words


class Scores:
    """Nothing is worked out until it is asked for, so calibration can fit the heads in turn."""

    def __init__(self, evidence: Evidence, calibration: Calibration) -> None:
        self.evidence = evidence
        self.calibration = calibration
        self._heads = calibration.heads
        self._question = evidence.question

    # What does each passage say?

    @cached_property
    def passage_features(self) -> list[Features]:
        pairs = zip(self.evidence.passages, self.evidence.spans, strict=True)
        return [features.for_passage(self._question, passage, span) for passage, span in pairs]

    @cached_property
    def passage_logits(self) -> list[float]:
        """For each passage, that it answers."""
        return list(map(self._heads["passage_answers"], self.passage_features))

    @cached_property
    def candidates(self) -> list[Candidate]:
        return find_candidates(self.evidence, self.passage_logits)

    @property
    def best_logit(self) -> float:
        return self.candidates[0].logit if self.candidates else -math.inf

    @property
    def has_rival_answers(self) -> bool:
        return any(candidate.logit > 0 for candidate in self.candidates[1:])

    @cached_property
    def leading(self) -> Candidate | None:
        """The candidate that the model drafted, if that likely answers, or else the likeliest."""
        for candidate in self.candidates:
            if candidate.logit > 0 and self._same(candidate.answer, self.evidence.draft_answer):
                return candidate
        return self.candidates[0] if self.candidates else None

    @property
    def context_answer(self) -> str | None:
        return self.leading.answer if self.leading else None

    @property
    def answer_is_in_question(self) -> bool:
        """As in "A or B?". Answers are compared by the words that they add, and this adds none."""
        if not self.passage_logits:
            return False
        best = max(self.passage_logits)
        extracted = self.evidence.spans[self.passage_logits.index(best)].text
        answer = self.evidence.draft_answer if self.evidence.draft else extracted
        is_an_option = "or" in words(self._question) and mentions(self._question, [answer or ""])
        # The best passage has no candidate only if its answer repeats the question.
        return is_an_option or best > max(self.best_logit, 0)

    # Do the passages answer at all?

    def no_answer_features(self) -> Features:
        return features.for_no_answer(self.evidence, self.best_logit, self.context_answer)

    @cached_property
    def no_answer_logit(self) -> float:
        return self._heads["no_answer"](self.no_answer_features())

    # What does memory say?

    def is_confirmed_by(self, memory_answer: str | None) -> bool:
        """Whether the passages surely give this answer and no other, so that no alarm is left."""
        agrees = self._same(self.context_answer, memory_answer)
        return agrees and not self.has_rival_answers and self.no_answer_logit < 0

    @property
    def has_memory(self) -> bool:
        """Whether memory gave an answer, and was asked enough to tell how firm that is."""
        memory = self.evidence.memory
        if not (memory and memory.features):
            return False
        return bool(new_words(memory.answer or "", self._question))

    @cached_property
    def memory_correct_logit(self) -> float:
        if not self.has_memory:
            return -math.inf
        return self._heads["memory_correct"](features.for_memory(self.evidence))

    @cached_property
    def memory_differs(self) -> bool:
        """Whether the context and memory each have an answer, and the two differ."""
        memory, answer = self.evidence.memory, self.context_answer
        if not (memory and answer and self.has_memory) or self._same(answer, memory.answer):
            return False
        return not agree(answer, memory.sentence or answer, self._question)

    def conflict_features(self) -> Features:
        return features.for_conflict(self.evidence, self.memory_correct_logit, self.best_logit)

    @cached_property
    def conflict_logit(self) -> float:
        if not self.memory_differs:
            return -math.inf
        return self._heads["conflict"](self.conflict_features())

    # Which answer is right?

    @cached_property
    def proposed_answers(self) -> list[str]:
        """The short answers that the passages or the draft put forward."""
        likely = (candidate.answer for candidate in self.candidates if candidate.logit > 0)
        answers = dict.fromkeys([self.context_answer, self.evidence.draft_answer, *likely])
        return [answer for answer in answers if answer and new_words(answer, self._question)]

    def confidence(self, answer: str | None) -> float:
        """The probability that this short answer is right."""
        if not answer:
            return 0.0
        if self.evidence.memory and not self.evidence.memory.is_a_guess:
            return sigmoid(self._heads["answer_correct"](self.answer_features(answer)))
        return sigmoid(self._heads["answer_correct_without_memory"](self.answer_features(answer)))

    def answer_features(self, answer: str) -> Features:
        evidence = self.evidence
        own = next((c for c in self.candidates if self._same(c.answer, answer)), None)
        rivals = sum(sigmoid(other.logit) for other in self.candidates if other is not own)
        in_context = gives(evidence.context, answer, self._question)
        found: Features = {
            "in_context": in_context,
            "is_extracted": bool(own),
            "passage_answers": sigmoid(own.logit) if own else 0,
            "span_logprob": clipped(evidence.spans[own.passages[0]].logprob, 4) if own else 0,
            "votes": math.log(votes(own, evidence.passages)) if own else 0,
            "rivals": min(rivals, 2),
            "in_unhelpful_context": in_context * sigmoid(self.no_answer_logit),
            "shorter_than_extracted": bool(own and len(words(answer)) < len(words(own.answer))),
        }
        if evidence.draft:
            drafted = self._same(answer, evidence.draft.answer)
            found |= {
                "is_drafted": drafted,
                "is_extracted_and_drafted": drafted and bool(own),
                "draft_logprob": drafted * clipped(evidence.draft.logprob, 4),
            }
        return found | self._memory_features(answer, in_context)

    def _memory_features(self, answer: str, in_context: bool) -> Features:
        if not (memory := self.evidence.memory):
            return {}
        is_memory = self._same(answer, memory.answer)
        correct, no_answer = sigmoid(self.memory_correct_logit), sigmoid(self.no_answer_logit)
        backed = any(c.logit > 0 and self._same(c.answer, memory.answer) for c in self.candidates)
        conflict = clipped(self.conflict_logit, 6) if self.memory_differs else 0
        return {
            "is_memory": is_memory,
            "is_confirmed": is_memory and memory.confirms_context,
            "memory_correct_logit": is_memory * clipped(self.memory_correct_logit, 6),
            "memory_in_context": is_memory and in_context,
            "memory_if_no_answer": is_memory * no_answer,
            "memory_in_conflict": is_memory * conflict * (1 - no_answer),
            "against_memory": (not is_memory) * correct,
            "against_backed_memory": (not is_memory and backed) * correct,
            "against_memory_in_conflict": (not is_memory) * sigmoid(self.conflict_logit),
        }

    def _same(self, first: str | None, second: str | None) -> bool:
        return same(first, second, self._question)
