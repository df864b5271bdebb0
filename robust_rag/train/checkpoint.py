"""A run's weights, optimizer and steps so far, to go on from after an interruption."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from robust_rag import disk


class Checkpoint:
    """It holds whole tensors, so any number of processes can go on from it, sharded or not."""

    def __init__(self, path: Path, module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._path, self._module, self._optimizer = path, module, optimizer

    def restore(self, fits: Callable[[list[Any]], bool] = lambda _: True) -> list[Any]:
        """Load the saved state, if there is one whose steps fit. Returns what was kept of each."""
        if not self._path.exists():
            return []
        saved = torch.load(self._path, map_location="cpu", weights_only=True)
        if not fits(saved["losses"]):
            return []
        own = self._module.state_dict()
        weights = {name: _like(own[name], tensor) for name, tensor in saved["weights"].items()}
        self._module.load_state_dict(weights, strict=False)
        trained = [weight for group in self._optimizer.param_groups for weight in group["params"]]
        for place, moments in saved["optimizer"]["state"].items():
            moments.update(
                {name: _like(trained[place], t) for name, t in moments.items() if t.ndim}
            )
        self._optimizer.load_state_dict(saved["optimizer"])
        return saved["losses"]

    def save(self, steps: list[Any], *, write: bool = True) -> None:
        """Every process calls it, and one writes."""
        named = self._module.named_parameters(remove_duplicate=False)
        frozen = {name for name, weight in named if not weight.requires_grad}

        def gathered(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            each = ((name, whole(t)) for name, t in tensors.items() if name not in frozen)
            return {name: tensor.cpu() for name, tensor in each if write}

        optimizer = self._optimizer.state_dict()
        optimizer["state"] = {place: gathered(own) for place, own in optimizer["state"].items()}
        weights = gathered(self._module.state_dict())
        if write:
            state = {"weights": weights, "optimizer": optimizer, "losses": steps}
            # Given a path and not a file, torch would not say why a write failed.
            with (
                disk.replacing(self._path.parent) as new,
                (new / self._path.name).open("wb") as file,
            ):
                torch.save(state, file)


def whole(tensor: Tensor) -> Tensor:
    """From all processes' shards, if it is sharded."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _like(model: Tensor, tensor: Tensor) -> Tensor:
    if not isinstance(model, DTensor):
        return tensor
    return distribute_tensor(tensor, model.device_mesh, model.placements, src_data_rank=None)
