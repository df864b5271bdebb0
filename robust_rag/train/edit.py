"""Train the edit and the gate together, on the sum of the language loss and the gate loss.

Departures from the paper:
- The gate starts at the minimum of its own loss.
- The gate is rounded to 0 or 1, as at inference, with its gradient passed straight through.
  It is held open on samples that need the edit. A sample that it shuts out has no language
  loss to learn from, so the model is not run on it.

The paper's two ablations have no gate loss. In one the gate is always open; in the other it starts
open, at its threshold, and learns from the language loss alone.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.parametrizations import orthogonal

from robust_rag.adapters.grft import Grft
from robust_rag.engine.network import Network, Segment
from robust_rag.progress import track
from robust_rag.train.checkpoint import Checkpoint
from robust_rag.train.heads import Gate
from robust_rag.train.recipe import Recipe
from robust_rag.train.samples import Stored
from robust_rag.train.schedule import batches, rate_share

_CHECKPOINT_EVERY = 20
_WIDE_OPEN = 20.0  # a logit whose sigmoid is 1 in float32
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
    supervised = recipe.gate == "supervised"
    if not supervised:
        gate.reset(_WIDE_OPEN if recipe.gate == "none" else 0.0)
        gate.requires_grad_(recipe.gate != "none")
    opened = (gate() >= 0).tolist()
    edited = [
        i
        for i, item in enumerate(samples)
        if item.sample.target and (opened[i] or not item.sample.case.scenario.true_context)
    ]
    steps = batches(
        edited,
        size=recipe.batch_size,
        epochs=recipe.epochs,
        max_steps=recipe.max_steps,
        seed=recipe.seed,
    )
    states = torch.cat([samples[i].tensor("states") for i in edited[:: len(edited) // 256 + 1]])
    torch.manual_seed(recipe.seed)
    edit = TrainableEdit(states.float(), recipe.rank)
    trained = nn.ModuleDict({"edit": edit, "gate": gate})
    # No weight decay: under the orthogonal parametrization it silently zeroes R.
    optimizer = torch.optim.Adam([{"params": edit.parameters()}, {"params": gate.parameters()}])
    saved = Checkpoint(checkpoint, trained, optimizer)
    losses = saved.restore()

    for batch in track(steps[len(losses) :], "Training", len(steps), len(losses)):
        rate = recipe.learning_rate * rate_share(len(losses), len(steps))
        optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, rate * _GATE_RATE
        soft = gate()[batch].sigmoid()
        rounded = 1.0 if supervised else (soft >= 0.5).float()
        loss = _language_loss(
            network, edit, layer, [samples[i] for i in batch], rounded + soft - soft.detach()
        )
        optimizer.zero_grad()
        (loss + gate.loss() if supervised else loss).backward()
        nn.utils.clip_grad_norm_(edit.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        if len(losses) % _CHECKPOINT_EVERY == 0 or len(losses) == len(steps):
            saved.save(losses)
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
