"""Sessions that make each call once, so that several methods can share the model's work."""

from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, TypeVar

from robust_rag.answer import Message
from robust_rag.generators import Completion, Generator, Prompt, Purpose, Session
from robust_rag.generators.local import LocalGenerator, LocalSession
from robust_rag.grft.drafting import Trace
from robust_rag.grft.markers import StatedVerdict
from robust_rag.grft.model import GatedDraft, GrftModel
from robust_rag.journal import digest
from robust_rag.prompts import ParsedPrompt

T = TypeVar("T")


class ReusingSession(Session):
    def __init__(self, generator: Generator, closed_book: MutableMapping[str, Completion]) -> None:
        """`closed_book` outlives the session, since one question comes with several contexts."""
        super().__init__(generator)
        self._closed_book_completions = closed_book
        self._results: dict[str, Any] = {}

    async def once(self, key: str, work: Callable[[], Awaitable[T]]) -> T:
        return await _once(self._results, key, work)

    async def _generate(self, prompt: Prompt, on_text: Callable[[str], None] | None) -> Completion:
        assert on_text is None
        kept = self._closed_book_completions if prompt.purpose.is_from_memory else self._results
        # Two calls that differ only in this are one, if log-probabilities are always asked for.
        if prompt.purpose is Purpose.CLOSED_BOOK:
            prompt = replace(prompt, logprobs=self.generator.capabilities.logprobs)
        return await _once(kept, digest(asdict(prompt)), partial(super()._generate, prompt, None))


class _ReusingLocalSession(ReusingSession, LocalSession):
    pass


def reusing_session(
    generator: Generator, closed_book: MutableMapping[str, Completion]
) -> ReusingSession:
    kind = _ReusingLocalSession if isinstance(generator, LocalGenerator) else ReusingSession
    return kind(generator, closed_book)


class ReusingGrft(GrftModel):
    """Methods share one draft if they read the same layer, and one reply if their edit is one."""

    async def trace(
        self, session: Session, messages: Sequence[Message], parsed: ParsedPrompt
    ) -> Trace:
        assert isinstance(session, ReusingSession)
        key = digest("draft", self.adapter.config.layer, messages)
        return await session.once(key, partial(super().trace, session, messages, parsed))

    async def edited_reply(self, session: Session, draft: GatedDraft) -> StatedVerdict:
        assert isinstance(session, ReusingSession)
        key = digest("edit", id(self.adapter.grft.target), draft.tokens)
        return await session.once(key, partial(super().edited_reply, session, draft))


async def _once(kept: MutableMapping[str, Any], key: str, work: Callable[[], Awaitable[T]]) -> T:
    if key not in kept:
        kept[key] = await work()
    return kept[key]
