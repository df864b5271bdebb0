"""The one decoding loop. Rows of any number of callers join it, step together and leave."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

import torch

from robust_rag.errors import CancelledError, ModelError, ReplyTimeoutError
from robust_rag.model.network import Network, Segment
from robust_rag.model.row import Row
from robust_rag.model.scan import Scan

T = TypeVar("T")
U = TypeVar("U")
Work = Row | Scan
Program = Generator[Sequence[Work], None, T]
"""Yields rows, is resumed once they have all finished, and returns its result. It yields none to
let other jobs, a time-out or a cancellation have their turn."""

_PROMPT_TOKENS_PER_STEP = 512  # bounds activations, and how long a stream waits on a newcomer
_MAX_JOBS = 48
_MAX_HELD_TOKENS = 16_384  # no job joins while the running jobs hold more, which bounds the caches


def together(first: Program[T], second: Program[U]) -> Program[tuple[T, U]]:
    """Run two programs in the same steps."""
    programs: dict[int, Program[Any]] = {0: first, 1: second}
    results = {}
    while programs:
        rows: list[Work] = []
        for place, program in list(programs.items()):
            try:
                rows += next(program)
            except StopIteration as end:
                results[place] = end.value
                del programs[place]
        yield rows
    return results[0], results[1]


class Job(Generic[T]):
    """A program on its way through the loop."""

    def __init__(self, program: Program[T], timeout: float | None = None) -> None:
        self.future: Future[T] = Future()
        self.future.set_running_or_notify_cancel()
        self.rows: list[Work] = []
        self.held = 0
        """The most tokens that its rows have had at once. Between rows it may keep their caches."""
        self._program = program
        self._timeout = timeout
        self._started = time.monotonic()
        self._cancelled = False

    def cancel(self) -> None:
        """Stop the work at the next step. Does nothing to a finished job."""
        self._cancelled = True

    def check(self) -> None:
        """Fail if cancelled or out of time."""
        if self._cancelled:
            self.fail(CancelledError("The call was cancelled."))
        elif self._timeout is not None and time.monotonic() - self._started > self._timeout:
            self.fail(
                ReplyTimeoutError(f"No complete reply within the timeout, {self._timeout} s.")
            )

    def resume(self) -> None:
        """Drop finished rows, and run the program on if none is left."""
        self.rows = [row for row in self.rows if row.finish_reason is None]
        try:
            if not self.rows and not self.future.done():
                self.rows = list(next(self._program))
        except StopIteration as end:
            self.future.set_result(end.value)
        except Exception as error:
            self.fail(error)
        self.held = max(self.held, sum(len(row.prompt) + len(row.reply) for row in self.rows))

    def fail(self, error: BaseException) -> None:
        self.rows = []
        self._program.close()
        if isinstance(error, ValueError | TypeError):  # which LlamaIndex would swallow
            cause, error = error, ModelError(f"The model failed: {error!r}")
            error.__cause__ = cause
        if not self.future.done():
            self.future.set_exception(error)


class Loop:
    """Runs jobs on a thread that lives only while there is work."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._lock = threading.Lock()
        self._arrivals: list[Job[Any]] = []
        self._working = False

    def submit(self, jobs: Sequence[Job[Any]]) -> None:
        with self._lock:
            self._arrivals += jobs
            if not self._working:
                threading.Thread(target=self._work, name="robust-rag", daemon=False).start()
                self._working = True

    def results(self, jobs: Sequence[Job[T]]) -> Iterator[T]:
        """Run the jobs and give their results in order. An error, or leaving, cancels the rest."""
        self.submit(jobs)
        try:
            for job in jobs:
                yield job.future.result()
        finally:
            for job in jobs:
                job.cancel()

    @torch.no_grad()
    def _work(self) -> None:
        waiting: deque[Job[Any]] = deque()
        running: list[Job[Any]] = []
        while True:
            with self._lock:
                waiting += self._arrivals
                self._arrivals = []
                if not waiting and not running:
                    self._working = False
                    return
            for job in (*running, *waiting):
                job.check()
            waiting = deque(job for job in waiting if not job.future.done())
            for job in running:
                job.resume()
            while waiting and _has_room(running):
                running.append(waiting.popleft())
                running[-1].resume()
            running = [job for job in running if not job.future.done()]
            self._step(running)

    def _step(self, jobs: Sequence[Job[Any]]) -> None:
        batch: list[tuple[Job[Any], Work, Segment]] = []
        budget = _PROMPT_TOKENS_PER_STEP
        for job in jobs:
            for row in job.rows:
                if (segment := row.next_segment(budget)).tokens:
                    batch.append((job, row, segment))
                    budget -= 0 if row.reply else len(segment.tokens)
        if not batch:
            return
        try:
            logits = self._network([segment for _, _, segment in batch]).cpu()
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].fail(error)
            else:  # one by one, so that only the job at fault sees the error
                for job in jobs:
                    self._step([job])
            return
        shares = logits.split([segment.logits for _, _, segment in batch])
        for (job, row, _), share in zip(batch, shares, strict=True):
            try:
                row.advance(share)
            except Exception as error:
                job.fail(error)


def _has_room(running: Sequence[Job[Any]]) -> bool:
    held = sum(job.held for job in running if not job.future.done())
    return len(running) < _MAX_JOBS and held < _MAX_HELD_TOKENS
