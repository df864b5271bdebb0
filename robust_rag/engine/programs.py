"""Programs for the decoding loop, and how several of them share its steps."""

from collections.abc import Generator, Sequence
from typing import Any, Generic, TypeVar

from robust_rag.engine.scan import Scan
from robust_rag.engine.sequence import TokenSequence

T = TypeVar("T")
U = TypeVar("U")
Work = TokenSequence | Scan
Program = Generator[Sequence[Work], None, T]
"""Yields sequences, is resumed once they have all finished, and returns its result. It yields
none to let other jobs, a time-out or a cancellation have their turn."""


class _Either(list[Work]):
    """What several programs wait on. The wait is over as soon as one program's is."""

    def __init__(self, waits: Sequence[Sequence[Work]]) -> None:
        super().__init__(
            sequence for wait in waits for sequence in wait if sequence.finish_reason is None
        )
        self.waits = waits


class Task(Generic[T]):
    """A program that can be left half done, and taken up again."""

    def __init__(self, program: Program[T]) -> None:
        self._program = program
        self.wait: Sequence[Work] = ()
        self.done = False
        self.result: T

    def advance(self) -> None:
        """Run on to the next wait, if the last is over."""
        if not self.done and _is_over(self.wait):
            try:
                self.wait = next(self._program)
            except StopIteration as end:
                self.wait, self.done, self.result = (), True, end.value

    def close(self) -> None:
        """Let go of its sequences."""
        self.wait = ()
        self._program.close()

    def beside(self, program: Program[U]) -> Program[U]:
        """Run another program to its end, while this one goes on in the same steps."""
        return _until(Task(program), self)

    def finish(self) -> Program[T]:
        return _until(self)


def together(first: Program[T], second: Program[U]) -> Program[tuple[T, U]]:
    """Run two programs in the same steps."""
    task = Task(first)
    result = yield from task.beside(second)
    return (yield from task.finish()), result


def _until(main: Task[T], *others: Task[Any]) -> Program[T]:
    tasks = (*others, main)
    while True:
        for task in tasks:
            task.advance()
        if main.done:
            return main.result
        yield _Either([task.wait for task in tasks if not task.done])


def _is_over(wait: Sequence[Work]) -> bool:
    if isinstance(wait, _Either):
        return any(map(_is_over, wait.waits))
    return all(sequence.finish_reason is not None for sequence in wait)
