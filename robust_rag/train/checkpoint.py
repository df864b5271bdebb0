"""A run's weights, optimizer and losses so far, to go on from after an interruption."""

from pathlib import Path

import torch
from torch import nn


class Checkpoint:
    def __init__(self, path: Path, module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._path, self._module, self._optimizer = path, module, optimizer

    def restore(self) -> list[float]:
        """Load the saved state, if there is one. Returns the loss of each step taken."""
        if not self._path.exists():
            return []
        saved = torch.load(self._path, map_location="cpu", weights_only=True)
        self._module.load_state_dict(saved["weights"], strict=False)
        self._optimizer.load_state_dict(saved["optimizer"])
        return saved["losses"]

    def save(self, losses: list[float]) -> None:
        named = self._module.named_parameters(remove_duplicate=False)
        frozen = {name for name, weight in named if not weight.requires_grad}
        weights = {k: v for k, v in self._module.state_dict().items() if k not in frozen}
        state = {"weights": weights, "optimizer": self._optimizer.state_dict(), "losses": losses}
        torch.save(state, self._path.with_suffix(".new"))
        self._path.with_suffix(".new").replace(self._path)
