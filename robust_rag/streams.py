"""Hand a request's text to its caller piece by piece, and stop the request if the caller leaves."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue

from robust_rag import background
from robust_rag.answer import Answer, Chunk
from robust_rag.errors import InputError

Start = Callable[[Callable[[str], None]], Future[Answer]]
"""Starts a request that sends its text to the function given."""


def chunks(start: Start, record: Callable[[Answer], None]) -> Generator[Chunk, None, None]:
    pieces: SimpleQueue[str | None] = SimpleQueue()
    process = os.getpid()
    answer = start(pieces.put)
    answer.add_done_callback(lambda _: pieces.put(None))
    try:
        while (piece := pieces.get()) is not None:
            if piece:
                yield Chunk(piece)
                _require_process(process)
        record(answer.result())
        yield Chunk("", answer.result())
    finally:
        answer.cancel()


async def async_chunks(
    start: Start, record: Callable[[Answer], None]
) -> AsyncGenerator[Chunk, None]:
    loop = asyncio.get_running_loop()
    pieces: asyncio.Queue[str | None] = asyncio.Queue()

    def put(piece: str | None) -> None:
        with suppress(RuntimeError):  # the caller's event loop has closed
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

    process = os.getpid()
    started: Future[Future[Answer]] = Future()

    def begin() -> Future[Answer]:  # on another thread, since it may load the model
        background.caller_loop.set(loop)
        started.set_result(start(put))
        return started.result()

    try:
        answer = await asyncio.to_thread(begin)
        answer.add_done_callback(lambda _: put(None))
        while (piece := await pieces.get()) is not None:
            if piece:
                yield Chunk(piece)
                _require_process(process)
        record(answer.result())
        yield Chunk("", answer.result())
    finally:
        started.add_done_callback(lambda done: done.result().cancel())


def _require_process(process: int) -> None:
    """A forked child would wait for ever on a request that its parent runs."""
    if os.getpid() != process:
        raise InputError("This stream was opened before a fork. Make the call again in the child.")
