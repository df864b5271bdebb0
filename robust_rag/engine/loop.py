"""The one decoding loop. Sequences of any number of callers join it, step together and leave."""

import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar
from weakref import WeakSet

import torch

from robust_rag.engine.job import Job
from robust_rag.engine.network import Network, Segment
from robust_rag.engine.programs import Work
from robust_rag.errors import BusyError
from robust_rag.limits import MAX_WAITING_CALLS
from robust_rag.runtime.linux import dismiss_workers

T = TypeVar("T")

_THREAD = "robust-rag"
_MAX_JOBS = 48
_CACHE_BYTES = 1.5e9  # no job joins while the running jobs hold more; on CUDA, a tenth of the card
_PROMPT_TOKENS = 512  # in a step; bounds activations, and how long a stream waits on a newcomer
# A step takes as long as reading the weights, however few its tokens. So while others decode,
# a CPU reads a prompt in small pieces, and their steps come almost free.
_TOKENS_PER_THREAD = 64
_CROWD = 4  # from this many jobs on, pieces are twice the size: large products are more efficient
_GUESSES = 16  # in a step; past about this many tokens, a step's time grows with them
_LEAST_GUESSES = 2  # each: even in a full step, a right one saves more than a wrong one costs
_WIDE_MODEL = 2048  # on a CPU that does not hold from this width on, where arithmetic is the cost


class Loop:
    """Runs jobs on a thread that lives only while there is work."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._start_empty()
        _loops.add(self)
        self.tokens_read = 0
        """How many tokens have gone through the model, less the speculated ones that were wrong."""
        device, room = network.device, _CACHE_BYTES
        if device.type == "cuda":
            room = torch.cuda.get_device_properties(device).total_memory / 10
        self._most_held = room / network.bytes_per_token
        is_slow = device.type == "cpu" and network.width >= _WIDE_MODEL
        self._least_guesses = 0 if is_slow else _LEAST_GUESSES

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[object, deque[Job[Any]]] = {}  # by call, the next to start first
        self._working = False
        self._woken = threading.Event()

    def submit(self, jobs: Sequence[Job[Any]], call: object | None = None) -> None:
        """Jobs of one call. Calls take turns to start one, so a long batch holds nobody up.

        `call` is any value that stays the same while one call submits its jobs one by one.
        """
        dismiss_workers()
        with self._lock:
            if call not in self._waiting and len(self._waiting) >= MAX_WAITING_CALLS:
                raise BusyError(
                    f"{MAX_WAITING_CALLS:,} calls are already waiting for the model. Try again "
                    "later, or make fewer at once."
                )
            if jobs:
                self._waiting.setdefault(call or object(), deque()).extend(jobs)
            if not self._working:
                threading.Thread(target=self._work, name=_THREAD, daemon=False).start()
                self._working = True
        self.wake()

    def wake(self) -> None:
        """Say that an idle job has work, or has been cancelled."""
        self._woken.set()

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
        running: list[Job[Any]] = []
        while True:
            self._woken.clear()
            with self._lock:
                if not self._waiting and not running:
                    self._working = False
                    return
                calls = list(self._waiting.values())
            self._drop_stopped(calls)
            if _is_exiting():
                for job in running:
                    job.cancel()
            for job in running:
                job.check()
                job.resume()
            running = [job for job in running if not job.future.done()]
            while self._has_room(running) and (newcomer := self._next_job()):
                newcomer.check()
                newcomer.resume()
                running += [] if newcomer.future.done() else [newcomer]
            if running and all(job.idle for job in running):
                self._woken.wait()
            else:
                self._step(running)

    def _drop_stopped(self, calls: Sequence[deque[Job[Any]]]) -> None:
        """A call's jobs are cancelled in order, so only its first are looked at."""
        for jobs in calls:
            while jobs:
                jobs[0].check()
                if not jobs[0].future.done():
                    break
                jobs.popleft()
        if not all(calls):
            with self._lock:
                self._waiting = {call: jobs for call, jobs in self._waiting.items() if jobs}

    def _next_job(self) -> Job[Any] | None:
        with self._lock:
            if not self._waiting:
                return None
            call = next(iter(self._waiting))
            jobs = self._waiting.pop(call)
            job = jobs.popleft()
            if jobs:
                self._waiting[call] = jobs
            return job

    def _has_room(self, running: Sequence[Job[Any]]) -> bool:
        return len(running) < _MAX_JOBS and sum(job.held for job in running) < self._most_held

    def _step(self, jobs: Sequence[Job[Any]]) -> None:
        if not self._stepped(jobs):  # one by one, so that only the job at fault sees the error
            for job in jobs:
                self._stepped([job])

    def _stepped(self, jobs: Sequence[Job[Any]]) -> bool:
        try:
            if not (batch := self._batch(jobs)):
                return True
            logits = self._network([segment for _, _, segment in batch]).cpu()
        except BaseException as error:  # a panic in a Rust library is no Exception
            if len(jobs) == 1:
                jobs[0].fail(error)
            return False
        shares = logits.split([segment.logits for _, _, segment in batch])
        for (job, sequence, segment), share in zip(batch, shares, strict=True):
            before = len(sequence.cache) - len(segment.tokens)
            try:
                sequence.advance(share)
                self.tokens_read += len(sequence.cache) - before
            except BaseException as error:
                job.fail(error)
        return True

    def _batch(self, jobs: Sequence[Job[Any]]) -> list[tuple[Job[Any], Work, Segment]]:
        sequences = [
            (job, sequence) for job in jobs for sequence in sorted(job.sequences, key=_unread)
        ]
        decoding = [(job, sequence) for job, sequence in sequences if sequence.reply]
        guesses = max(_GUESSES // max(len(decoding), 1) - 1, self._least_guesses)
        batch = [(job, sequence, sequence.next_segment(guesses)) for job, sequence in decoding]
        size = _PROMPT_TOKENS
        if self._network.device.type == "cpu" and (decoding or len(sequences) > len(jobs)):
            pieces = _TOKENS_PER_THREAD * (1 + (len(jobs) >= _CROWD))
            size = min(size, pieces * torch.get_num_threads())
        budget = max(size - sum(len(segment.tokens) for _, _, segment in batch), size // 2)
        for job, sequence in sequences:
            if not sequence.reply and (segment := sequence.next_segment(budget)).tokens:
                batch.append((job, sequence, segment))
                budget -= len(segment.tokens)
        return batch


_loops: WeakSet[Loop] = WeakSet()


def _forget_threads() -> None:
    """A forked child has no decoding thread, and its parent's jobs are not its own."""
    for loop in _loops:
        loop._start_empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def _is_exiting() -> bool:
    """Whether the program has ended, and the interpreter waits for nothing but decoding."""
    if threading.main_thread().is_alive():
        return False
    alive = (thread for thread in threading.enumerate() if thread.is_alive())
    return all(thread.daemon or thread.name == _THREAD for thread in alive)


def _unread(sequence: Work) -> int:
    return len(sequence.prompt) - len(sequence.cache)
