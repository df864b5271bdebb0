"""The event loop on which every request runs, whether its caller is a thread or a task."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

caller_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar(
    "robust_rag_caller_loop", default=None
)
"""The event loop of an async caller. A framework's async client works on that loop alone."""

batch: ContextVar[object | None] = ContextVar("robust_rag_batch", default=None)
"""The same for all works of one `in_order`, so that batches can take turns at a model."""

_TURNS = 8  # of the event loop, in which a result passes through a few tasks to the next call
_PATIENCE = 0.05  # seconds
_starting = threading.Lock()


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start the work with the caller's context variables. Cancelling the future stops it."""
    with _starting:
        loop = _loop()
    return asyncio.run_coroutine_threadsafe(work, loop)


def run(work: Coroutine[Any, Any, T]) -> T:
    future = submit(work)
    try:
        return future.result()
    finally:
        future.cancel()


def in_order(works: Iterable[Callable[[], Awaitable[T]]], at_once: int) -> Generator[T, None, None]:
    """Run the works together, and give their results in order. An error, or leaving, stops all."""
    places = asyncio.Semaphore(at_once)

    async def in_turn(work: Callable[[], Awaitable[T]]) -> T:
        batch.set(places)
        async with places:
            return await work()

    futures = [submit(in_turn(work)) for work in works]
    try:
        for future in futures:
            yield future.result()
    finally:
        for future in reversed(futures):  # or else each one stopped would let the next start
            future.cancel()


async def compute(work: Callable[[], T]) -> T:
    """Run a model's forward pass on one worker thread, since each pass uses every core."""
    return await asyncio.wrap_future(_worker().submit(work))


def catch_up() -> None:
    """From another thread, wait until the requests have acted on the results that they have."""

    async def turns() -> None:
        for _ in range(_TURNS):
            await asyncio.sleep(0)

    wait([submit(turns())], _PATIENCE)


def ignore_outcome(task: asyncio.Future[Any]) -> None:
    """Keeps asyncio from logging the error of a task whose result nobody needs any more."""
    if not task.cancelled():
        task.exception()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=_serve, args=[loop], name="robust-rag-requests", daemon=True).start()
    return loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    """A model that calls `sys.exit` stops the loop too. The error still reaches its own caller."""
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


@cache
def _worker() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "robust-rag-encoders")


def _forget_threads() -> None:
    """A forked child has none of its parent's threads."""
    global _starting
    _starting = threading.Lock()
    _loop.cache_clear()
    _worker.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
