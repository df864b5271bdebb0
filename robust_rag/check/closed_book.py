"""Ask the question with no context, and measure how firm the model's answer is.

It is asked as a quiz, for a few words, and again for a sentence. A firm answer is the same in both
wordings and in samples, and has high log-probabilities.
"""

import math
import zlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from string import capwords

from robust_rag.answer import Message
from robust_rag.check.evidence import Features, Memory
from robust_rag.check.matching import gives, same
from robust_rag.check.short_answers import SHORT_TOKENS, short_answer_in, shortening, tidy
from robust_rag.generators import Capabilities, Completion, Prompt, Purpose, Session

_INSTRUCTION = "Answer the last question in a few words."
_EXAMPLES = (
    ("Which metal is liquid at room temperature?", "Mercury"),
    ("A word with the opposite meaning of another is called what?", "An antonym"),
)
# Without prefill it takes more examples to keep a small model to a few words.
_MORE_EXAMPLES = (
    ("How many strings does a violin have?", "4"),
    ("Who composed The Magic Flute?", "Mozart"),
)
_SENTENCE_TOKENS = 48
# A sentence ends at a full stop before a common opener, so "J. K. Rowling" goes on.
_SENTENCE_STOPS = ("\n", *(f". {w} " for w in ("The", "It", "This", "They", "He", "She", "In")))
_SAMPLE_TOKENS = 6


@dataclass(frozen=True)
class _Tries:
    """The model's closed-book completions."""

    quiz: Completion
    sentence: Completion
    short: Completion | None
    """The sentence, boiled down. It needs prefill."""
    samples: Sequence[Completion]


async def recall(
    session: Session,
    question: str,
    using: Capabilities,
    confirms: Callable[[str | None], Awaitable[bool]] | None = None,
) -> Memory:
    """If `confirms` says that the quiz's answer confirms the context, nothing more is asked."""
    quiz = session.spawn(session.complete(quiz_prompt(question, using)))
    if confirms and await confirms(answer := short_answer_in(await quiz)):
        return Memory("", answer, {})
    asking = _sentence_prompt(question, using)
    sentence = await session.complete(asking)
    sampling = _sample_prompts(question, using, await quiz, sentence)
    samples = [session.spawn(session.complete(prompt)) for prompt in sampling]
    short = None
    if using.prefill:
        short = await session.complete(shortening(asking, sentence.text, Purpose.CLOSED_BOOK))
    return _memory(question, _Tries(await quiz, sentence, short, [await s for s in samples]), using)


def _memory(question: str, tries: _Tries, using: Capabilities) -> Memory:
    sentence = short_answer_in(tries.sentence) or ""
    if sentence and not sentence.endswith(("…", "!", "?", '."')):
        sentence += "."
    answer = short_answer_in(tries.short or tries.quiz)
    features: Features = {"is_number": any(map(str.isdigit, answer or ""))}
    if tries.short:
        features["wordings_agree"] = same(answer, tidy(tries.quiz.text), question)
    else:
        features["wordings_agree"] = gives(sentence, answer, question)
        if answer and not features["wordings_agree"]:  # a notice must show the answer that counted
            sentence = f"{answer}."
    if using.sampling:
        agreeing = sum(same(answer, sample.text, question) for sample in tries.samples)
        features["samples_agree"] = agreeing / max(len(tries.samples), 1)
    if using.logprobs:
        features |= _logprob_features(tries)
    return Memory(sentence, answer, features)


async def answer_logprob(session: Session, question: str, answer: str) -> float:
    """The log-probability that the quiz's answer begins as this one does."""
    prompt = quiz_prompt(question, Capabilities(prefill=True))
    return await session.score(prompt, f" {answer[:1].upper()}{answer[1:]}")


def reply_prompt(messages: Sequence[Message], question: str, using: Capabilities) -> Prompt:
    """For a reply from memory. The last message ends with the question."""
    *before, last = messages
    content = f"{last['content'].removesuffix(question)}Question: {question}"
    prefill = "Answer:" if using.prefill else ""  # it keeps a small model from declining
    return Prompt([*before, Message(role="user", content=content)], Purpose.MEMORY_REPLY, prefill)


def quiz_prompt(question: str, using: Capabilities) -> Prompt:
    def asking(asked: str) -> Prompt:
        if not using.prefill:
            return Prompt(_quiz_turns(asked), Purpose.CLOSED_BOOK)
        examples = "".join(f"Q: {example}\nA: {answer}\n\n" for example, answer in _EXAMPLES)
        content = f"{_INSTRUCTION}\n\n{examples}Q: {asked}"
        return Prompt([Message(role="user", content=content)], Purpose.CLOSED_BOOK, "A:")

    return _greedy(asking(question), using, SHORT_TOKENS, ["\n"], shared_start=asking(""))


def _quiz_turns(question: str) -> list[Message]:
    """Without prefill, the examples are earlier turns."""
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


def _sample_prompts(
    question: str, using: Capabilities, quiz: Completion, sentence: Completion
) -> list[Prompt]:
    if not using.sampling:
        return []
    seeds = range(2)
    if not using.logprobs:
        # Samples are then the only measure of doubt, so there are more of them. They are spent
        # only on an answer that both wordings give.
        first = zlib.crc32(question.encode(errors="replace")) // 4
        agreed = gives(sentence.text, short_answer_in(quiz), question)
        seeds = range(first, first + 6 * agreed)
    prompt = replace(quiz_prompt(question, using), logprobs=False, max_tokens=_SAMPLE_TOKENS)
    return [replace(prompt, temperature=1.0, seed=seed) for seed in seeds]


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


def _logprob_features(tries: _Tries) -> Features:
    """Sums are floored, so that one freak token cannot outweigh everything else."""
    quiz = tries.quiz.logprobs
    features = {
        "sentence_least_logprob": min(tries.sentence.logprobs),
        "quiz_logprob": max(sum(quiz), -10),
        "quiz_probability": math.exp(sum(quiz[:-1] or quiz)),
    }
    if tries.short:
        features["short_logprob"] = max(sum(tries.short.logprobs), -6)
    return features
