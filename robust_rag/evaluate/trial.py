"""What every method is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from robust_rag.adapters.folder import BaseConfig
from robust_rag.answer import Message, Verdict
from robust_rag.encoders.extractor import Reader
from robust_rag.engine.cache import KVCache
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.programs import Program
from robust_rag.evaluate import prompts
from robust_rag.evaluate.prompts import PromptName
from robust_rag.judge import draft
from robust_rag.judge.memory import Recaller, closed_book
from robust_rag.judge.recent import Recent
from robust_rag.judge.shared import Shared

SHORT_TOKENS = draft.MAX_TOKENS
SHORT_STOPS = ('"', "\n")
_NOTES = 4096


class Bench:
    """A model, with what its methods keep from one case to the next."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.prefixes = [draft.read_preamble(model)]
        self.notes: Recent[str] = Recent(_NOTES)
        """Closed-book replies."""
        self._readers: dict[str, Reader] = {}

    def reader(self, name: str) -> Reader:
        if name not in self._readers:
            self._readers[name] = Reader(name, self.model)
        return self._readers[name]

    @cached_property
    def recaller(self) -> Recaller:
        return Recaller(self.model)

    def expect(self, turns: Sequence[Message]) -> None:
        """Read, once, the turns that a method puts before every question."""
        prompt = self.model.tokenizer.prompt([*turns, Message(role="user", content="")])
        self.prefixes.append(self.model.prefill(prompt[: self.model.window - 1]))

    def forget(self) -> None:
        """So that the next question costs what a new one would."""
        self.notes = Recent(_NOTES)
        if "recaller" in vars(self):
            self.recaller.forget()


@dataclass(frozen=True)
class Said:
    """A method's reply."""

    text: str
    finish: Callable[[str], Program[str]]
    """The few words with which the method goes on, had its reply begun with the given text."""
    short_answer: str | None = None
    verdict: Verdict | None = None
    gate: float | None = None
    confidence: float | None = None
    verdicts: dict[str, Verdict] | None = None
    """By false_alarm_rate."""


class Trial:
    """One question over one context. The methods that take it in turn share the model's work."""

    def __init__(
        self,
        bench: Bench,
        question: str,
        passages: Sequence[str],
        prompt: PromptName,
        max_tokens: int,
    ) -> None:
        self.bench, self.model = bench, bench.model
        self.question, self.passages, self.max_tokens = question, passages, max_tokens
        self.request = prompts.request(prompt, question, passages)
        self.messages = prompts.messages(prompt, question, passages)
        self.closed_book = prompts.messages(prompt, question, [])
        self.shared = Shared(caches=list(bench.prefixes))
        self._written: dict[object, str] = {}

    def say(self, messages: Sequence[Message], opening: str = "") -> Program[Said]:
        """A reply, which is made to begin with `opening`."""
        prompt = self.model.tokenizer.prompt(messages)
        text = yield from self._write(
            prompt + self.model.tokenizer.encode(opening), self.max_tokens
        )
        return Said(opening + text, partial(self.finish, prompt))

    def recall(self) -> Program[Said]:
        """The reply with no context, prompted as requery is, so that the model does not decline."""
        question, notes = self.closed_book[-1]["content"], self.bench.notes
        prompt, key = closed_book(self.model, question), f"{self.max_tokens} {question}"
        notes.put(key, text := notes.get(key) or (yield from self._write(prompt, self.max_tokens)))
        return Said(text.strip(), lambda lead: self.finish(prompt, f" {lead}"))

    def finish(self, prompt: list[int], lead: str) -> Program[str]:
        return self._write(prompt + self.model.tokenizer.encode(lead), SHORT_TOKENS, SHORT_STOPS)

    def keep(self, *caches: KVCache) -> None:
        self.shared.caches += caches

    def release(self) -> None:
        """Between methods, keep only the first two caches: a batch holds dozens of trials."""
        del self.shared.caches[len(self.bench.prefixes) + 2 :]

    def _write(self, prompt: list[int], max_tokens: int, stop: Sequence[str] = ()) -> Program[str]:
        if (key := (tuple(prompt), max_tokens, tuple(stop))) not in self._written:
            row = self.model.sequence(
                prompt, max_tokens, after=self.shared.longest(prompt), stop=stop
            )
            yield [row]
            self.keep(row.cache)
            self._written[key] = row.text
        return self._written[key]


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    label: str
    """The name, with the weights' folder if the name alone is taken twice."""
    bench: Bench
    reply: Callable[[Trial], Program[Said]]
    identity: str = field(repr=False)
    """Changes with the model and the weights."""
    config: BaseConfig | None = None
    calibrated_on: Sequence[str] = ()
    """The data behind its judge."""
    parameters: int = 0
    """How many were trained."""
