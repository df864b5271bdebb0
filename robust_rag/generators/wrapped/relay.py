"""Read a model's stream on a thread or on the caller's event loop, and relay it to our own loop."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager, aclosing, closing, nullcontext, suppress
from contextvars import copy_context
from typing import Any, TypeVar

from robust_rag import background

T = TypeVar("T")

_END = object()


class _Mailbox:
    """Items from any thread, for the event loop on which it is made. An error is raised there."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._items: asyncio.Queue[Any] = asyncio.Queue()

    def put(self, item: object) -> None:
        with suppress(RuntimeError):  # the interpreter is shutting down
            self._loop.call_soon_threadsafe(self._items.put_nowait, item)

    async def get(self) -> Any:
        item = await self._items.get()
        if isinstance(item, BaseException):
            raise item
        return item


async def from_thread(
    items: Callable[[], Generator[T, None, None]], turn: AbstractContextManager[Any] | None = None
) -> AsyncGenerator[T, None]:
    """Each stream has its own thread, and is read within `turn`.

    Once this is closed, the stream stops at its next item, or never starts.
    """
    mailbox, closed = _Mailbox(), threading.Event()

    def read() -> None:
        background.caller_loop.set(None)  # the model may itself be one of ours
        try:
            with turn or nullcontext(), closing(items()) as stream:
                while not closed.is_set() and (item := next(stream, _END)) is not _END:
                    mailbox.put(item)
        except BaseException as error:
            mailbox.put(error)
        mailbox.put(_END)

    name = "robust-rag-wrapped"
    threading.Thread(target=copy_context().run, args=[read], name=name, daemon=True).start()
    try:
        while (item := await mailbox.get()) is not _END:
            yield item
    finally:
        closed.set()


async def from_loop(
    items: Callable[[], AsyncGenerator[T, None]], loop: asyncio.AbstractEventLoop
) -> AsyncGenerator[T, None]:
    """Closing this cancels the task that reads the stream."""
    mailbox = _Mailbox()

    async def read() -> None:
        background.caller_loop.set(None)  # the model may itself be one of ours
        try:
            async with aclosing(items()) as stream:
                async for item in stream:
                    mailbox.put(item)
                    await asyncio.sleep(0)  # a stream that never waits could not be cancelled
        except asyncio.CancelledError as error:
            mailbox.put(error)
            raise
        except Exception as error:
            mailbox.put(error)
        mailbox.put(_END)

    reading = asyncio.run_coroutine_threadsafe(read(), loop)
    try:
        while (item := await mailbox.get()) is not _END:
            yield item
    finally:
        with suppress(RuntimeError):  # the caller's event loop has closed
            reading.cancel()
