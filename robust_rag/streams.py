"""Hand a job's text from the decoding thread to a reader, and stop the job if the reader leaves."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Protocol

from robust_rag.answer import Answer, Chunk


class Running(Protocol):
    future: Future[Answer]

    def cancel(self) -> None: ...


Start = Callable[[Callable[[str], None]], Running]
"""Starts a job that sends its text, piece by piece, to the function given."""


def chunks(start: Start, record: Callable[[Answer], None]) -> Generator[Chunk, None, None]:
    pieces: SimpleQueue[str | None] = SimpleQueue()
    job = start(pieces.put)
    job.future.add_done_callback(lambda _: pieces.put(None))
    try:
        while (piece := pieces.get()) is not None:
            if piece:
                yield Chunk(piece)
        record(job.future.result())
        yield Chunk("", job.future.result())
    finally:
        job.cancel()


async def async_chunks(
    start: Start, record: Callable[[Answer], None]
) -> AsyncGenerator[Chunk, None]:
    loop = asyncio.get_running_loop()
    pieces: asyncio.Queue[str | None] = asyncio.Queue()

    def put(piece: str | None) -> None:
        with suppress(RuntimeError):  # the reader's event loop has closed
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

    started: Future[Running] = Future()

    def begin() -> Running:  # on another thread, since it may load the model
        started.set_result(start(put))
        return started.result()

    try:
        job = await asyncio.to_thread(begin)
        job.future.add_done_callback(lambda _: put(None))
        while (piece := await pieces.get()) is not None:
            if piece:
                yield Chunk(piece)
        record(job.future.result())
        yield Chunk("", job.future.result())
    finally:
        started.add_done_callback(lambda done: done.result().cancel())
