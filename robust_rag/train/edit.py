"""Train the edit and the gate together, on the sum of the language loss and the gate loss.

Departures from the paper:
- The gate starts at the minimum of its own loss.
- The gate is rounded to 0 or 1, as at inference, with its gradient passed straight through.
  It is held open on samples that need the edit. A sample that it shuts out has no language
  loss to learn from, so the model is not run on it.
"""

import math
import random
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.parametrizations import orthogonal

from robust_rag.adapters.grft import Grft
from robust_rag.model.network import Network, Segment
from robust_rag.progress import track
from robust_rag.train.heads import Gate
from robust_rag.train.recipe import Recipe
from robust_rag.train.samples import Stored

_CHECKPOINT_EVERY = 20
_GATE_RATE = 0.02  # times the edit's learning rate; the gate has little left to learn


class TrainableEdit(nn.Module):
    """R^T (W h + b - R h), written as R^T (A z + a) of standardised states z. It starts at zero."""

    def __init__(self, states: Tensor, rank: int) -> None:
        super().__init__()
        width = states.shape[1]
        self._mean = states.mean(0)
        size = float((states - self._mean).norm(dim=1).mean())
        # With these gains a step moves a state by a like share of its size, in any model.
        self._gain = 2 * size / width / states.std(0).clamp(min=1e-3)
        self._offset_gain = size / 2
        self.basis = nn.Linear(width, rank, bias=False)  # R: (r, d)
        orthogonal(self.basis)
        self.slope = nn.Parameter(states.new_zeros(rank, width))  # A
        self.offset = nn.Parameter(states.new_zeros(rank))  # a

    def forward(self, h: Tensor) -> Tensor:  # (time, d) in and out
        shift = ((h - self._mean) * self._gain) @ self.slope.T + self.offset * self._offset_gain
        return shift @ self.basis.weight

    @torch.no_grad()
    def fold_into(self, grft: Grft) -> None:
        slope = self.slope * self._gain
        grft.basis.weight.copy_(self.basis.weight)
        grft.target.weight.copy_(slope + self.basis.weight)
        grft.target.bias.copy_(self.offset * self._offset_gain - slope @ self._mean)


def train_edit(
    network: Network,
    samples: Sequence[Stored],
    gate: Gate,
    recipe: Recipe,
    layer: int,
    checkpoint: Path,
) -> tuple[TrainableEdit, list[float]]:
    """Train, from the checkpoint if there is one. Returns each step's language loss too."""
    opened = (gate() > 0).tolist()
    edited = [
        i
        for i, item in enumerate(samples)
        if item.sample.target and (opened[i] or not item.sample.case.scenario.true_context)
    ]
    batches = _batches(edited, recipe)
    states = torch.cat([samples[i].tensor("states") for i in edited[:: len(edited) // 256 + 1]])
    torch.manual_seed(recipe.seed)
    edit = TrainableEdit(states.float(), recipe.rank)
    trained = nn.ModuleDict({"edit": edit, "gate": gate})
    # No weight decay: under the orthogonal parametrization it silently zeroes R.
    optimizer = torch.optim.Adam([{"params": edit.parameters()}, {"params": gate.parameters()}])
    losses: list[float] = []
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        trained.load_state_dict(saved["weights"])
        optimizer.load_state_dict(saved["optimizer"])
        losses = saved["losses"]

    for batch in track(batches[len(losses) :], "Training", len(batches), len(losses)):
        rate = recipe.learning_rate * _schedule(len(losses), len(batches))
        optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, rate * _GATE_RATE
        soft = gate()[batch].sigmoid()
        loss = _language_loss(
            network, edit, layer, [samples[i] for i in batch], 1 + soft - soft.detach()
        )
        optimizer.zero_grad()
        (loss + gate.loss()).backward()
        nn.utils.clip_grad_norm_(edit.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        if len(losses) % _CHECKPOINT_EVERY == 0 or len(losses) == len(batches):
            state = {"weights": trained.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**state, "losses": losses}, checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
    return edit, losses


def _language_loss(
    network: Network, edit: TrainableEdit, layer: int, batch: Sequence[Stored], gates: Tensor
) -> Tensor:
    def segment(item: Stored, gate: Tensor, target: Tensor) -> Segment:
        states = item.tensor("states").float()
        changed = states + gate * edit(states)
        return Segment(
            item.tensor("tokens").tolist(),
            item.cache(),
            logits=len(target),
            hooks={layer: lambda h, _: changed.to(h)},
        )

    targets = [item.tensor("target") for item in batch]
    logits = network(list(map(segment, batch, gates, targets)), range(layer + 1, network.depth))
    return cross_entropy(logits, torch.cat(targets).to(logits.device)).cpu()


def _batches(items: list[int], recipe: Recipe) -> list[list[int]]:
    rng, size = random.Random(recipe.seed), recipe.batch_size
    orders = [rng.sample(items, len(items)) for _ in range(recipe.epochs)]
    batches = [order[i : i + size] for order in orders for i in range(0, len(order), size)]
    return batches[: recipe.max_steps]


def _schedule(step: int, steps: int) -> float:
    """A linear warm-up over the first twentieth, then half a cosine."""
    return min(1.0, (step + 1) / (steps / 20)) * (1 + math.cos(math.pi * step / steps)) / 2
