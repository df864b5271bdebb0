"""Programs for the decoding loop."""

from collections.abc import Generator, Sequence
from typing import Generic, TypeVar

from robust_rag.engine.scan import Scan
from robust_rag.engine.sequence import TokenSequence

T = TypeVar("T")
Work = TokenSequence | Scan
Program = Generator[Sequence[Work], None, T]
"""Yields sequences, is resumed once they have all finished, and returns its result. It yields
none to let other jobs, or a cancellation have their turn."""


class Task(Generic[T]):
    """A program that can be left half done, and taken up again."""

    def __init__(self, program: Program[T]) -> None:
        self._program = program
        self.wait: Sequence[Work] = ()
        self.done = False
        self.result: T

    def advance(self) -> None:
        """Run on to the next wait, if the last is over."""
        over = all(sequence.finish_reason is not None for sequence in self.wait)
        if over and not self.done:
            try:
                self.wait = next(self._program)
            except StopIteration as end:
                self.wait, self.done, self.result = (), True, end.value

    def close(self) -> None:
        """Let go of its sequences."""
        self.wait = ()
        self._program.close()


def together(*programs: Program[T]) -> Program[list[T]]:
    """Run programs in the same steps."""
    tasks = [Task(program) for program in programs]
    while True:
        for task in tasks:
            task.advance()
        if all(task.done for task in tasks):
            return [task.result for task in tasks]
        yield [sequence for task in tasks for sequence in task.wait]
