"""A job whose programs arrive one by one, as one request makes its calls."""

import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from robust_rag.engine.job import Job
from robust_rag.engine.loop import Loop
from robust_rag.engine.programs import Program, Task, Work

T = TypeVar("T")

_ROUNDS = 6  # of results and new programs between two steps, before other jobs get their turn


class OpenJob(Job[None]):
    """It keeps its place in the batch, and its KV caches count, until it is cancelled.

    `settle` waits a moment for the caller to act on a result. So a program that follows another
    joins the very next step.
    """

    def __init__(self, loop: Loop, settle: Callable[[], None], call: object | None) -> None:
        super().__init__(self._serve())
        self._loop = loop
        self._settle = settle
        self._call = call
        self._submitted = False
        self._arrivals: deque[tuple[Future[Any], Task[Any]]] = deque()
        self._running: dict[Future[Any], Task[Any]] = {}

    @property
    def idle(self) -> bool:
        return not self._running and not self._arrivals

    @property
    def sequences(self) -> list[Work]:
        waits = (task.wait for task in self._running.values())
        return [sequence for wait in waits for sequence in wait if sequence.finish_reason is None]

    def start(self, program: Program[T]) -> Future[T]:
        """Cancelling the future stops the program at the next step."""
        future: Future[T] = Future()
        self._arrivals.append((future, Task(program)))
        if not self._submitted:
            self._loop.submit([self], self._call)
            self._submitted = True
        self._loop.wake()
        if self.future.done():
            _resolve(future, error=self.future.exception())
        return future

    def cancel(self) -> None:
        super().cancel()
        self._loop.wake()

    def fail(self, error: BaseException) -> None:
        super().fail(error)
        self._take_arrivals()
        for future in self._running:
            _resolve(future, error=self.future.exception())
        self._running.clear()

    def _serve(self) -> Program[None]:
        self._settle()
        while True:
            for _ in range(_ROUNDS):
                if not self._advance():
                    break
                self._settle()
            yield []

    def _advance(self) -> bool:
        """Run each program on to its next wait. Returns whether any has ended."""
        self._take_arrivals()
        for future, task in self._running.items():
            try:
                if not future.done():
                    task.advance()
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # they hold KV caches
                _resolve(future, error=error)
            if task.done:
                _resolve(future, task.result)
        ended = [future for future in self._running if future.done()]
        for future in ended:
            self._running.pop(future).close()
        return bool(ended)

    def _take_arrivals(self) -> None:
        while self._arrivals:
            future, task = self._arrivals.popleft()
            self._running[future] = task


def _resolve(future: Future[Any], result: Any = None, error: BaseException | None = None) -> None:
    with suppress(InvalidStateError):  # it is resolved already, or its caller has cancelled it
        if error:
            future.set_exception(error)
        else:
            future.set_result(result)
