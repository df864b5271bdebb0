"""`RobustLLM`: the front. It takes calls from threads and tasks, and gives each to a `Pipeline`."""

import logging
import os
from collections.abc import (
    AsyncGenerator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, fields, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from robust_rag import background, scopes, streams
from robust_rag.answer import Answer, Chunk, Message, Passage
from robust_rag.check.context import StartCheck
from robust_rag.check.entailment import Verifiers
from robust_rag.errors import InputError
from robust_rag.forks import LongLock
from robust_rag.generators import Generator as TextGenerator
from robust_rag.held_reply import Emit
from robust_rag.journal import digest
from robust_rag.notices import Notices
from robust_rag.pipeline import Components, Pipeline
from robust_rag.prompts import read, whole_text
from robust_rag.prompts.tool_turns import as_text
from robust_rag.prompts.toolbox import toolbox
from robust_rag.prompts.turns import checked_messages
from robust_rag.refining import Chain, NoticedAnswers, given_question
from robust_rag.request import Request
from robust_rag.settings import DEFAULT_MODEL, Adapters, Method, OnConflict, Settings

log = logging.getLogger(__name__)

_QUICK_TO_READ = 20_000  # characters; a longer prompt is measured before it is parsed
_GUESSED_WINDOW = 8192

Passages = str | Passage | Sequence[str | Passage]

_captures: ContextVar[tuple[tuple["RobustLLM", list[Answer]], ...]] = ContextVar(
    "robust_rag_captures", default=()
)
# A refine step gets the answer so far as text. Without a notice, only this tells its verdict.
# It is kept with its scope and question, since a server's thread goes on to serve others.
_previous: ContextVar[tuple[str | None, str | None, Answer | None]] = ContextVar(
    "robust_rag_previous", default=(None, None, None)
)


class RobustLLM:
    """A chat model that checks the context of a question before it answers.

    Models load at first use. Calls may come from any number of threads and tasks.

    Args:
        model: A Hub id, a folder, or a loaded transformers model, which is never moved or cast.
            With `base_url`, the model's name on that server.
        base_url: An OpenAI-compatible server's address, such as "http://localhost:11434/v1".
        api_key: That server's key. `OPENAI_API_KEY` is read for OpenAI's own host alone.
        max_retries: How often a server is tried again after a failure that may pass.
        adapter: Trained weights: a folder, a Hub id, "rl" for the model's bundled RL weights, or
            None. "auto" is its bundled Grft weights if the method needs them, and else none. A
            list puts a judge's weights on RL weights.
        method: "robust", the paper's "grft" and "grft-requery", or "plain" for no check.
        on_conflict: Show "both" answers, the "context"'s with no notice, or prefer "memory".
        use_memory: False answers from the passages alone, or says that they do not tell.
        screen: Keep from the model the passages that are irrelevant, outdated or built to be
            retrieved, and any instructions in them. False sends the prompt unchanged.
        false_alarm_rate: The share of true contexts that may be flagged. More catches more.
        notices: The sentences added to a reply. None leaves verdicts in the `Answer` alone.
        max_tokens: The limit on the model's reply. Notices are not counted.
        temperature: 0 is greedy. It does not affect the check. For this and `max_tokens`, None
            leaves the setting of a server or a wrapped model.
        thinking: Let a model that has a thinking switch think before its reply.
        stop: Text that ends the model's reply, and is left out of it.
        timeout: Seconds after which a call fails, not counting the model's loading.
        retriever_tools: The names of an agent's tools whose results are checked as context.
        on_verdict: Is given every `Answer`, on its caller's thread. Its errors are only logged.
        device: "auto", "cpu", "cuda", "mps" and so on.
        dtype: "auto" is "int8" for a wide model on an x86 CPU, which is faster and changes some
            replies. Otherwise it is "bfloat16" where the hardware has it, else "float32".
        tokenizer: A Hub id, folder or loaded tokenizer, if not the model's own.
        reader: A folder with a copy of the judge's reader, in place of its download.
        verifier: A folder that `python -m robust_rag.train verifier` wrote, in place of ours.
        revision: The model's branch, tag or commit on the Hub. By default it is the one that the
            adapter was trained for, or else our pin of a model that we chose, or else main.
        model_kwargs: For `from_pretrained`.
        chat_template_kwargs: For `apply_chat_template`.
    """

    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        *,
        base_url: str | None = None,
        api_key: Any = None,
        max_retries: int = Settings.max_retries,
        adapter: Adapters = Settings.adapter,
        method: Method = Settings.method,
        on_conflict: OnConflict = Settings.on_conflict,
        use_memory: bool = Settings.use_memory,
        screen: bool = Settings.screen,
        false_alarm_rate: float = Settings.false_alarm_rate,
        notices: Notices | None = Notices(),  # noqa: B008 (frozen)
        max_tokens: int | None = Settings.max_tokens,
        temperature: float | None = Settings.temperature,
        thinking: bool = Settings.thinking,
        stop: str | Sequence[str] | None = None,
        timeout: float | None = None,
        retriever_tools: Sequence[str] = (),
        on_verdict: Callable[[Answer], object] | None = None,
        device: Any = Settings.device,
        dtype: Any = Settings.dtype,
        tokenizer: Any = None,
        reader: str | os.PathLike[str] | None = None,
        verifier: str | os.PathLike[str] | None = None,
        revision: str | None = None,
        model_kwargs: Mapping[str, Any] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        given = locals()
        self.settings = Settings(**{field.name: given[field.name] for field in fields(Settings)})
        self._remote = None if self.settings.is_local else _remote_generator(self.settings)
        self._loading = LongLock()
        self._loaded: Components | None = None

    def load(self) -> Self:
        """Fetch and load every model now, and not at first use."""
        self.components  # noqa: B018
        return self

    def answer(self, question: str, passages: Passages, *, scope: str | None = None) -> Answer:
        """Answer a question from retrieved passages. Calls of one `scope` reuse earlier work."""
        return self.answer_batch([(question, passages)], scope=scope)[0]

    def answer_batch(
        self, pairs: Iterable[tuple[str, Passages]], *, scope: str | None = None
    ) -> list[Answer]:
        """Answer many (question, passages) pairs together, in order."""
        requests = []
        for number, pair in enumerate(pairs, 1):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"Item {number} of the batch is not a (question, passages) pair.")
            requests.append(Request(pair[0], pair[1], scope=scope))
        return self.run(requests)

    def chat(self, messages: str | Sequence[Message], **request: Any) -> Answer:
        """Reply to any prompt. Keyword arguments are the fields of `Request`."""
        return self.run([_request(messages, request)])[0]

    def run(self, requests: Iterable[Request]) -> list[Answer]:
        """Reply to many prompts together, in order. One bad request fails the whole call."""
        batch, pipelines = list(map(scopes.scoped, requests)), []
        recorders = list(map(self._recorder, batch))
        for number, request in enumerate(batch, 1):
            try:
                pipelines.append(self._pipeline(request))
            except InputError as error:
                if len(batch) == 1:
                    raise
                raise type(error)(f"Item {number} of the batch: {error}") from error
        if not pipelines:
            return []
        runs = (pipeline.run for pipeline in pipelines)
        answers = list(background.in_order(runs, self.components.generator.batch_size))
        for record, answer in zip(recorders, answers, strict=True):
            record(answer)
        return answers

    def stream(
        self, messages: str | Sequence[Message], **request: Any
    ) -> Generator[Chunk, None, None]:
        """`chat`, piece by piece. Closing the stream stops the work."""
        call = _request(messages, request)
        return streams.chunks(partial(self._start, call), self._recorder(call))

    def astream(
        self, messages: str | Sequence[Message], **request: Any
    ) -> AsyncGenerator[Chunk, None]:
        """`stream`, without blocking the event loop."""
        call = _request(messages, request)
        return streams.async_chunks(partial(self._start, call), self._recorder(call))

    async def achat(self, messages: str | Sequence[Message], **request: Any) -> Answer:
        """`chat`, without blocking the event loop. Cancelling the task stops the work."""
        call = _request(messages, request)
        chunks = streams.async_chunks(lambda _: self._start(call), self._recorder(call))
        [answer] = [chunk.answer async for chunk in chunks if chunk.answer]
        return answer

    @contextmanager
    def capture(self) -> Iterator[list[Answer]]:
        """Collect the answers to this thread's or task's calls, through any chain or engine."""
        answers: list[Answer] = []
        token = _captures.set((*_captures.get(), (self, answers)))
        try:
            yield answers
        finally:
            _captures.reset(token)

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Give this thread's or task's calls a scope, through any chain or engine."""
        return scopes.opened(name)

    @property
    def model_name(self) -> str:
        model = self.settings.model
        if isinstance(model, str | os.PathLike):
            return str(model)
        if isinstance(model, TextGenerator):
            return model.name
        return str(getattr(model, "name_or_path", "") or type(model).__name__)

    @property
    def context_window(self) -> int:
        """The most tokens that a prompt and its reply can have together.

        Where a server or a wrapped model does not tell, this is a cautious guess.
        """
        return self.components.generator.window or _GUESSED_WINDOW

    def token_ids(self, text: str) -> list[int]:
        """For a model in this process."""
        return self.components.generator.token_ids(text)

    def count_text(self, text: str) -> int:
        """The tokens in a text. For a model that runs elsewhere, this is an estimate."""
        return self.components.generator.count_text(text)

    def count_tokens(
        self, messages: str | Sequence[Message], tools: Sequence[Mapping[str, Any]] = ()
    ) -> int:
        """The length of a prompt, chat template included. With tools, of the longest needed."""
        turns = [Message(role="user", content=messages)] if isinstance(messages, str) else messages
        if any(turn.get("tool_calls") for turn in turns):  # a count is also asked of empty turns
            turns = checked_messages(turns)
        prompts = [as_text(turns)]
        if box := toolbox(list(turns), tools, "auto"):
            prompts += [box.picking()[0], *(box.calling(name)[0] for name in box.tools)]
        return max(map(self.components.generator.count_tokens, prompts))

    def identity(self) -> dict[str, Any]:
        """The settings that decide a reply, as JSON types, for a cache key."""
        settings = self.settings
        plain = ("method", "on_conflict", "max_tokens", "temperature", "thinking", "revision")
        judging = ("use_memory", "screen", "false_alarm_rate")
        return {
            **{name: getattr(settings, name) for name in (*plain, *judging)},
            "reader": str(settings.reader),
            "verifier": str(settings.verifier),
            "model": self._model_identity(),
            "adapter": self._adapter_identity,
            "version": version("robust-rag"),
            "notices": settings.notices and asdict(settings.notices),
            "stop": list(settings.stops),
            "retriever_tools": list(settings.retriever_tools),
            "dtype": str(settings.dtype),
            "tokenizer": str(getattr(settings.tokenizer, "name_or_path", settings.tokenizer)),
            "model_kwargs": {
                key: str(value)
                for key, value in (settings.model_kwargs or {}).items()
                if key != "token"
            },
            "chat_template_kwargs": repr(settings.chat_template_kwargs),
        }

    def __deepcopy__(self, _: object) -> "RobustLLM":
        return self  # it never changes, and a copy would load the model again

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **vars(self.settings)), ()

    def _model_identity(self) -> Any:
        model = self.settings.model
        if self._remote:
            return self._remote.identity()
        if isinstance(model, str | os.PathLike):
            return self.model_name
        # A model in memory may have been changed since it was loaded under its name.
        return f"{self.model_name} at {id(model):x}"

    @cached_property
    def _adapter_identity(self) -> str:
        """A folder is known by its contents, since training may write to it again."""
        names = [os.fspath(name) for name in self.settings.adapters]
        files = (
            f for n in names if n != "auto" for f in sorted(Path(n).expanduser().glob("*.json"))
        )
        return digest(names, [file.read_bytes().hex() for file in files])

    @property
    def components(self) -> Components:
        """The loaded models, which a `Checker` may share."""
        with self._loading:
            if self._loaded is None:
                self._loaded = Components(*self._load(), NoticedAnswers())
            return self._loaded

    def _load(self) -> tuple[TextGenerator, StartCheck | None, Verifiers | None]:
        if self._remote:
            background.run(self._remote.load())
            if self.settings.method == "plain":
                return self._remote, None, None
        from robust_rag import loading  # imports torch

        if self._remote:
            return self._remote, *loading.load_check(self._remote, self.settings)
        return loading.load_local(self.settings)

    def _pipeline(self, request: Request, emit: Emit | None = None) -> Pipeline:
        names = ("max_tokens", "temperature", "stop", "timeout", "retriever_tools")
        changes = {name: value for name in names if (value := getattr(request, name)) is not None}
        settings = replace(self.settings, **changes)
        if len(text := whole_text(request)) > _QUICK_TO_READ:
            self.components.generator.require_room_for(text)
        parsed = read(replace(request, retriever_tools=settings.retriever_tools))
        previous_scope, previous_question, previous = _previous.get()
        if previous_scope != request.scope:
            previous = None
        chain = Chain.of(request, parsed)
        is_same_chain = chain and (chain.scope is not None or chain.question is previous_question)
        if previous and not is_same_chain:  # the passages may be another caller's
            previous = replace(previous, passages=())
        return Pipeline(self.components, parsed, settings, emit, previous, chain)

    def _start(self, request: Request, emit: Emit | None = None) -> Future[Answer]:
        return background.submit(self._pipeline(request, emit).run())

    def _recorder(self, request: Request) -> Callable[[Answer], None]:
        """Bound to the captures that are open now, since a stream may be read elsewhere, later."""
        lists = [answers for llm, answers in _captures.get() if llm is self]

        def record(answer: Answer) -> None:
            _previous.set((request.scope, given_question(request), answer))
            for answers in lists:
                answers.append(answer)
            if self.settings.on_verdict:
                try:
                    self.settings.on_verdict(answer)
                except Exception:
                    log.exception("on_verdict failed.")

        return record


def _remote_generator(settings: Settings) -> TextGenerator:
    """It makes no call until it is loaded."""
    if isinstance(settings.model, TextGenerator):
        return settings.model
    from robust_rag.generators.openai import OpenAIGenerator  # the client is slow to import

    return OpenAIGenerator(settings)


def _request(messages: str | Sequence[Message], options: dict[str, Any]) -> Request:
    """With its own copy of the lists and the scope that is open now: a stream starts later."""
    known = [field.name for field in fields(Request) if field.name != "messages"]
    if unknown := sorted(options.keys() - known):
        raise InputError(f"A call does not take {unknown[0]!r}; it takes {', '.join(known)}.")
    copies = {name: _own(value) for name, value in options.items()}
    return scopes.scoped(Request(_own(messages), **copies))


def _own(value: Any) -> Any:
    return list(value) if isinstance(value, list) else value
