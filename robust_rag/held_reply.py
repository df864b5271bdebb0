"""A reply that the model is writing, held back until its opening has been verified."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from robust_rag.check.review import Review
from robust_rag.generators import Completion, Prompt, Session

Emit = Callable[[str], None]

_MAY_END_A_SENTENCE = re.compile(r"[\s。！]")


class HeldReply:
    def __init__(
        self, session: Session, prompt: Prompt, emit: Emit | None, written: Completion | None
    ) -> None:
        """The model starts at once, unless it has already `written` the reply."""
        self._session = session
        self._emit = emit
        self._held = ""
        self._strips = bool(prompt.prefill)
        self._is_released = False
        self._changed = asyncio.Event()
        self._writing: asyncio.Future[Completion]
        if written:
            self._writing = asyncio.Future()
            self._writing.set_result(written)
        else:
            self._writing = session.spawn(self._write(prompt))
        self._writing.add_done_callback(lambda _: self._changed.set())

    async def verify_opening(self, review: Review) -> None:
        """Each sentence is judged as soon as the next has begun."""
        while review.opening is None:
            await self._changed.wait()
            self._changed.clear()
            whole = self._writing.done()
            text = self._writing.result().text if whole else self._held
            if whole or review.waiting(text, whole=False):
                await self._session.compute(partial(review.read_opening, text, whole=whole))

    async def stream(self) -> Completion:
        """Show what is held, and the rest as it comes."""
        self._is_released = True
        if self._emit:
            self._emit(self._writing.result().text if self._writing.done() else self._held)
        return await self._writing

    async def whole(self) -> Completion:
        """None of it is shown."""
        return await self._writing

    def abandon(self) -> None:
        self._writing.cancel()

    async def _write(self, prompt: Prompt) -> Completion:
        reply = await self._session.complete(prompt, self._take if self._emit else None)
        return replace(reply, text=_begun(reply.text)) if prompt.prefill else reply

    def _take(self, piece: str) -> None:
        if self._strips:
            piece = _begun(piece)
            self._strips = not piece
        if self._is_released and self._emit:
            self._emit(piece)
        else:
            self._held += piece
            if _MAY_END_A_SENTENCE.search(self._held[-len(piece) - 1 :]):
                self._changed.set()


def _begun(text: str) -> str:
    """What follows a prefill, as the start of a reply."""
    text = text.lstrip()
    return text[:1].upper() + text[1:]
