"""Ask the question with no context, and measure how firm the model's answer is.

It is asked as a quiz, for a few words, and again for a sentence. A firm answer is the same in both
wordings and in samples, and has high log-probabilities.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from string import capwords
from typing import Protocol

from robust_rag.answer import Message
from robust_rag.check.evidence import Extractor, Features, Memory
from robust_rag.check.matching import gives, same
from robust_rag.check.short_answers import SHORT_TOKENS, short_answer_in, shortening, tidy
from robust_rag.generators import Capabilities, Completion, Prompt, Purpose, Session

_INSTRUCTION = "Answer the last question in a few words."
_EXAMPLES = (
    ("Which metal is liquid at room temperature?", "Mercury"),
    ("A word with the opposite meaning of another is called what?", "An antonym"),
)
# As earlier turns, it takes more examples to keep a small model to a few words.
_MORE_EXAMPLES = (
    ("How many strings does a violin have?", "4"),
    ("Who composed The Magic Flute?", "Mozart"),
)
_SENTENCE_TOKENS = 48
# A sentence ends at a full stop before a common opener, so "J. K. Rowling" goes on.
_SENTENCE_STOPS = ("\n", *(f". {w} " for w in ("The", "It", "This", "They", "He", "She", "In")))
_QUIZ_SAMPLE_TOKENS = 6
_SENTENCE_SAMPLE_TOKENS = 28
LEAST_SHORT_LOGPROB = -6
MOST_SAMPLES = 5


class Shortcuts(Protocol):
    """What the rest of the evidence says of how much memory is worth asking."""

    async def confirms(self, answer: str | None) -> bool:
        """Whether this answer confirms the context, so that no alarm is left."""

    def least_logprob(self, quiz: Features) -> float | None:
        """A sentence with a less likely token cannot change the verdict. Ask `confirms` first."""


@dataclass(frozen=True)
class Recall:
    """One question, asked closed-book."""

    session: Session
    question: str
    using: Capabilities
    """Those of the generator's capabilities that the calibration was fitted with."""
    extractor: Extractor | None = None
    """Finds the answer in the model's sentence, where there is no prefill to boil it down."""

    async def memory(self, shortcuts: Shortcuts | None = None) -> Memory:
        """With `shortcuts`, nothing more is asked once the verdict is settled."""
        session, question, using = self.session, self.question, self.using
        quizzing = session.spawn(session.complete(quiz_prompt(question, using)))
        least = None
        if shortcuts:
            quiz = await quizzing
            if await shortcuts.confirms(short_answer_in(quiz)):
                return Memory("", short_answer_in(quiz), {})
            least = shortcuts.least_logprob(_quiz_features(quiz)) if using.logprobs else None
            if least is not None and least > 0:
                return _guess(quiz)

        asking = _sentence_prompt(question, using)
        full = await session.complete(replace(asking, least_logprob=least))
        quiz = await quizzing
        if least is not None and min(full.logprobs) < least:
            return _guess(quiz)
        sentence = short_answer_in(full) or ""
        if sentence and not sentence.endswith(("…", "!", "?", '."')):
            sentence += "."
        if using.prefill:
            answer, features = await self._with_prefill(asking, full, quiz)
        else:
            answer, features = await self._without_prefill(asking, sentence, quiz)

        features["is_number"] = any(map(str.isdigit, answer or ""))
        if using.logprobs:
            features |= _quiz_features(quiz)
            features["sentence_least_logprob"] = min(full.logprobs)
            agrees = features["wordings_agree"]
            features["agreeing_quiz_probability"] = agrees * features["quiz_probability"]
        return Memory(sentence, answer, features)

    async def _with_prefill(
        self, asking: Prompt, full: Completion, quiz: Completion
    ) -> tuple[str | None, Features]:
        """The model boils its own sentence down, and samples are of the quiz."""
        session, question = self.session, self.question
        boiling_down = shortening(asking, full.text, asking.purpose)
        shortening_it = session.spawn(session.complete(boiling_down))
        samples = []
        if self.using.sampling:
            quiz_again = quiz_prompt(question, self.using)
            samples = await self._samples(quiz_again, _QUIZ_SAMPLE_TOKENS, range(2))
        short = await shortening_it
        answer = short_answer_in(short)
        features: Features = {"wordings_agree": same(answer, tidy(quiz.text), question)}
        if samples:
            features["samples_agree"] = fmean(same(answer, text, question) for text in samples)
        if self.using.logprobs:
            features["short_logprob"] = max(sum(short.logprobs), LEAST_SHORT_LOGPROB)
        return answer, features

    async def _without_prefill(
        self, asking: Prompt, sentence: str, quiz: Completion
    ) -> tuple[str | None, Features]:
        """A small model is right more often in a sentence than in the quiz, so that counts."""
        assert self.extractor
        question, answer = self.question, short_answer_in(quiz)
        features: Features = {"wordings_agree": gives(sentence, answer, question)}
        if not features["wordings_agree"]:
            span = await self.session.compute(partial(self.extractor.span, question, sentence))
            answer = tidy(span.text)
        if self.using.sampling:
            # One seed for every question would tilt all their samples the same way.
            first = zlib.crc32(question.encode(errors="replace")) // 4
            agreeing = 0
            for seeds in (range(first, first + 2), range(first + 2, first + MOST_SAMPLES)):
                samples = await self._samples(asking, _SENTENCE_SAMPLE_TOKENS, seeds)
                agreeing += sum(gives(text, answer, question) for text in samples)
                if not agreeing:  # a plain guess is not worth more calls
                    break
            features["agreeing_samples"] = agreeing
        return answer, features

    async def _samples(self, prompt: Prompt, max_tokens: int, seeds: range) -> list[str]:
        prompt = replace(prompt, max_tokens=max_tokens, temperature=1.0, logprobs=False)
        session = self.session
        calls = [session.spawn(session.complete(replace(prompt, seed=seed))) for seed in seeds]
        return [(await call).text for call in calls]


def _quiz_features(quiz: Completion) -> Features:
    """The sum is floored, so that one freak token cannot outweigh the rest."""
    return {
        "quiz_logprob": max(sum(quiz.logprobs), -10),
        "quiz_probability": math.exp(sum(quiz.logprobs[:-1] or quiz.logprobs)),
    }


def _guess(quiz: Completion) -> Memory:
    return Memory("", short_answer_in(quiz), {}, is_a_guess=True)


async def answer_logprob(session: Session, question: str, answer: str) -> float:
    """The log-probability that the quiz's answer begins as this one does."""
    prompt = quiz_prompt(question, Capabilities(prefill=True, scoring=True))
    return await session.score(prompt, f" {answer[:1].upper()}{answer[1:]}")


def reply_prompt(messages: Sequence[Message], question: str, using: Capabilities) -> Prompt:
    """For a reply from memory. The last message ends with the question."""
    *before, last = messages
    content = f"{last['content'].removesuffix(question)}Question: {question}"
    prefill = "Answer:" if using.prefill else ""  # it keeps a small model from declining
    return Prompt([*before, Message(role="user", content=content)], Purpose.MEMORY_REPLY, prefill)


def quiz_prompt(question: str, using: Capabilities) -> Prompt:
    """The examples are earlier turns, which keep models of every size to a few words.

    Only where an answer is scored are they one text, which the answer continues.
    """

    def asking(asked: str) -> Prompt:
        if not using.scoring:
            return Prompt(_quiz_turns(asked), Purpose.CLOSED_BOOK)
        examples = "".join(f"Q: {example}\nA: {answer}\n\n" for example, answer in _EXAMPLES)
        content = f"{_INSTRUCTION}\n\n{examples}Q: {asked}"
        return Prompt([Message(role="user", content=content)], Purpose.CLOSED_BOOK, "A:")

    return _greedy(asking(question), using, SHORT_TOKENS, ["\n"], shared_start=asking(""))


def _quiz_turns(question: str) -> list[Message]:
    turns = []
    for example, answer in (_EXAMPLES[0], *_MORE_EXAMPLES, _EXAMPLES[1]):
        turns.append(Message(role="user", content=f"{example} Give only the answer."))
        turns.append(Message(role="assistant", content=answer))
    return [*turns, Message(role="user", content=f"{question} Give only the answer.")]


def _sentence_prompt(question: str, using: Capabilities) -> Prompt:
    lead = "" if using.prefill else "Reply with one short sentence.\n"
    prompt = reply_prompt([Message(role="user", content=lead + question)], question, using)
    hint = f" {capwords(question)}"  # the reply restores the capitals that people leave out
    return _greedy(replace(prompt, hint=hint), using, _SENTENCE_TOKENS, _SENTENCE_STOPS)


def _greedy(
    prompt: Prompt,
    using: Capabilities,
    max_tokens: int,
    stop: Sequence[str],
    shared_start: Prompt | None = None,
) -> Prompt:
    return replace(
        prompt,
        purpose=Purpose.CLOSED_BOOK,
        max_tokens=max_tokens,
        temperature=0.0,
        stop=stop,
        logprobs=using.logprobs,
        shared_start=shared_start,
    )
