"""A program on its way through the loop, as its caller holds it."""

import traceback
from concurrent.futures import Future
from typing import Generic, TypeVar
from weakref import WeakSet

from robust_rag.engine.cache import KVCache
from robust_rag.engine.programs import Program, Task, Work
from robust_rag.errors import CancelledError, ModelError

T = TypeVar("T")


class Job(Generic[T]):
    def __init__(self, program: Program[T]) -> None:
        self.future: Future[T] = Future()
        self.future.set_running_or_notify_cancel()
        self._caches: WeakSet[KVCache] = WeakSet()
        self._task = Task(program)
        self._cancelled = False

    @property
    def sequences(self) -> list[Work]:
        return [sequence for sequence in self._task.wait if sequence.finish_reason is None]

    @property
    def idle(self) -> bool:
        """Whether it has nothing to do until its caller gives it more."""
        return False

    @property
    def held(self) -> int:
        """The tokens in its KV caches, those of finished sequences included while it keeps them."""
        return sum(max(len(cache), cache.expected) for cache in self._caches)

    def cancel(self) -> None:
        """Stop the work at the next step. Does nothing to a finished job."""
        self._cancelled = True

    def check(self) -> None:
        """Fail if cancelled."""
        if self._cancelled:
            self.fail(CancelledError("The call was cancelled."))

    def resume(self) -> None:
        if self.future.done():
            return
        try:
            self._task.advance()
        except BaseException as error:
            self.fail(error)
        if self._task.done:
            self.future.set_result(self._task.result)
        self._caches.update(sequence.cache for sequence in self.sequences)

    def fail(self, error: BaseException) -> None:
        self._task.close()
        # The caller may keep the error, and its frames would keep every caller's caches.
        traceback.clear_frames(error.__traceback__)
        # LlamaIndex would swallow the first two.
        if isinstance(error, ValueError | TypeError) or not isinstance(error, Exception):
            cause, error = error, ModelError(f"The model failed: {error!r}")
            error.__cause__ = cause
        if not self.future.done():
            self.future.set_exception(error)
