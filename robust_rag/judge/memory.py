"""Requery: what the model says with no context, and signs of how firm that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from string import capwords

from robust_rag.answer import Message
from robust_rag.check.matching import same
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.programs import Program
from robust_rag.engine.sequence import TokenSequence
from robust_rag.judge.protocol import tidy
from robust_rag.judge.recent import Recent

OPENING = "Answer:"
"""After "Question: ...", this keeps a small model from declining to answer."""

_QUIZ = (
    "Answer the last question in a few words.\n\n"
    "Q: Which metal is liquid at room temperature?\nA: Mercury\n\n"
    "Q: A word with the opposite meaning of another is called what?\nA: An antonym\n\n"
    "Q: "
)
_REMEMBERED = 4096
_SENTENCE_TOKENS = 48
_SHORT_TOKENS = 16
_SAMPLES = 2
_SAMPLE_TOKENS = 6
SHORTEN = '. So the short answer is "'
ROOM = 64
"""With the room for a draft and a claim, this fits the closed-book prompts too."""


@dataclass(frozen=True)
class Memory:
    sentence: str
    """The first sentence of the closed-book reply."""
    answer: str | None
    signs: dict[str, float]
    """Of how firm it is."""


class Recaller:
    """Asks a question closed-book, in two wordings, and samples the second twice more."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        start = self._prompt(_QUIZ, "")[: model.window - 1]
        self._quiz = model.prefill(start, untuned=model.recalls_untuned)  # every row starts from it
        self._recent: Recent[Memory] = Recent(_REMEMBERED)

    def recall(self, question: str) -> Program[Memory]:
        memory = self._recent.get(question) or (yield from self._ask(question))
        self._recent.put(question, memory)
        return memory

    def likelihood(self, question: str, answer: str) -> Program[float]:
        """The log-probability that a closed-book reply begins as this answer does."""
        scan = self._model.scan(self._prompt(_QUIZ + question, "A:"), after=self._quiz)
        yield [scan]
        token = self._model.tokenizer.encode(f" {answer[:1].upper()}{answer[1:]}")[0]
        return float(scan.logits.log_softmax(0)[token])

    def forget(self) -> None:
        self._recent = Recent(_REMEMBERED)

    def _ask(self, question: str) -> Program[Memory]:
        prompt = closed_book(self._model, question)
        # A sentence ends at a full stop before a common opener; "J. K. Rowling" goes on.
        stops = ["\n", *(f". {word} " for word in ("The", "It", "This", "They", "He", "She", "In"))]
        hint = f" {capwords(question)}"  # the reply restores the capitals that askers leave out
        full = self._model.sequence(
            prompt, _SENTENCE_TOKENS, stop=stops, after=self._quiz, hint=hint
        )
        quiz = self._model.sequence(
            self._prompt(_QUIZ + question, "A:"), _SHORT_TOKENS, stop=["\n"], after=self._quiz
        )
        yield [full, quiz]
        short = shorten(self._model, full)
        full.cache.hand_over(short.cache)
        sample = partial(self._model.sequence, stop=["\n"], after=quiz.cache, temperature=1.0)
        samples = [sample(quiz.prompt, _SAMPLE_TOKENS, seed=seed) for seed in range(_SAMPLES)]
        yield [short, *samples]
        return remembered(question, full, short, quiz, [row.text for row in samples])

    def _prompt(self, content: str, opening: str) -> list[int]:
        return _opened(self._model, [], content, opening)


def closed_book(
    model: LanguageModel, question: str, lead: str = "", before: Sequence[Message] = ()
) -> list[int]:
    """`lead` starts the user's turn, and `before` are the turns before it."""
    return _opened(model, before, f"{lead}Question: {question}", OPENING)


def _opened(
    model: LanguageModel, before: Sequence[Message], content: str, opening: str
) -> list[int]:
    turns = [*before, Message(role="user", content=content)]
    return model.tokenizer.prompt(turns, thinking=False) + model.tokenizer.encode(opening)


def remembered(
    question: str,
    full: TokenSequence,
    short: TokenSequence,
    quiz: TokenSequence,
    samples: list[str],
) -> Memory:
    sentence = tidy(full.text, cut=full.finish_reason == "length")
    if sentence and not sentence.endswith(("…", "!", "?", '."')):
        sentence += "."
    answer = tidy(short.text, cut=short.finish_reason == "length")
    signs = {
        "wordings_agree": same(answer, tidy(quiz.text), question),
        "samples_agree": sum(same(answer, text, question) for text in samples) / len(samples),
        "sentence_least_logprob": min(full.logprobs),
        "short_logprob": max(sum(short.logprobs), -6),
        "quiz_logprob": max(sum(quiz.logprobs), -10),
        "quiz_probability": math.exp(sum(quiz.logprobs[:-1] or quiz.logprobs)),
        "is_number": any(map(str.isdigit, answer or "")),
    }
    return Memory(sentence or "", answer, signs)


def shorten(model: LanguageModel, reply: TokenSequence) -> TokenSequence:
    """A row in which the model boils its finished reply down to a few words."""
    lead = model.tokenizer.encode(reply.text.rstrip(". \n") + SHORTEN)
    prompt = (reply.prompt + lead)[: model.window - 1]
    return model.sequence(prompt, _SHORT_TOKENS, stop=['"', "\n"], after=reply.cache)
