"""The processes that `accelerate launch` or `torchrun` started, or just this one."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Self, TypeVar

from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object, reduce
from torch import Tensor

from robust_rag.runtime.pretrained import pick_device

T = TypeVar("T")

_PATIENCE = timedelta(days=7)  # the others wait while the first probes, which can take hours


class Team:
    """Use it in a `with` block."""

    def __init__(self, device: str) -> None:
        self.device = pick_device(device)
        self._state = PartialState(cpu=self.device.type == "cpu", timeout=_PATIENCE)
        self.first: bool = self._state.is_main_process
        self.size: int = self._state.num_processes
        if self.size > 1 and self.device.index is None:
            self.device = self._state.device

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._state.destroy_process_group()

    def from_first(self, make: Callable[[], T]) -> T:
        """Made once, for all."""
        return broadcast_object_list([make() if self.first else None])[0]

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self._state.process_index :: self._state.num_processes]

    def gather(self, items: list[T]) -> list[T]:
        """Every process's, end to end."""
        return gather_object(items)

    def sum(self, tensor: Tensor) -> Tensor:
        return reduce(tensor, "sum") if self.size > 1 else tensor

    def wait(self) -> None:
        self._state.wait_for_everyone()
