"""Locks that survive `os.fork`.

A child has only the thread that forked. A plain lock that another thread held would stay locked
there for ever, and what it guards might be half changed.
"""

import os
import threading
from weakref import WeakSet


class BriefLock:
    """A fork waits for it, so the child finds what it guards whole. Take no other lock under it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with _registering:
            _brief_locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class LongLock:
    """A fork does not wait for it. The child finds it free, and does the work again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        with _registering:
            _long_locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_registering = threading.RLock()
_brief_locks: WeakSet[BriefLock] = WeakSet()
_long_locks: WeakSet[LongLock] = WeakSet()
_held_for_fork: list[BriefLock] = []


def _before_fork() -> None:
    _registering.acquire()
    for lock in list(_brief_locks):
        lock._lock.acquire()
        _held_for_fork.append(lock)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _registering.release()


def _after_fork_in_child() -> None:
    for lock in _long_locks:
        lock._lock = threading.Lock()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
