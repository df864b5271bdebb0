"""Grft as a pyreft intervention. This is the only module that needs pyreft."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from robust_rag.adapters.grft import Grft
from robust_rag.errors import InputError

try:
    from pyreft import LoreftIntervention, ReftConfig
    from pyvene import type_to_module_mapping
except ImportError as error:
    raise ImportError(
        f"The pyreft bridge cannot import pyreft ({error}). Run `pip install datasets` and "
        "`pip install --no-deps pyreft==0.1.0 pyvene==0.1.8`. Without --no-deps, pip installs a "
        "transformers that is too old for robust-rag."
    ) from error


class GrftIntervention(LoreftIntervention):
    """h' = h + gate * R^T (W h + b - R h), from one position of a row onwards.

    The gate is not a function of the edited states, so each row brings its own: its entry in
    pyreft's `subspaces` is `[gate, first_position]`, with a gate of 0 or 1.
    """

    def __init__(self, *, embed_dim: int, low_rank_dimension: int, **options: Any) -> None:
        """pyreft's loader passes a representation's other fields as `options`."""
        shape = {"embed_dim": embed_dim, "low_rank_dimension": low_rank_dimension}
        super().__init__(**options | shape | {"dtype": torch.float32})

    def forward(
        self, base: Tensor, source: None = None, subspaces: Sequence[Sequence[int]] | None = None
    ) -> Tensor:  # (batch, time, d) in and out
        edited = _edited_positions(subspaces, *base.shape[:2]).to(base.device)
        return torch.where(edited[..., None], super().forward(base.float()).to(base.dtype), base)


def reft_config(grft: Grft, layer: int, model: PreTrainedModel) -> ReftConfig:
    """What `pyreft.get_reft_model` takes. It holds a copy of the edit's weights."""
    rank, width = grft.basis.weight.shape
    intervention = GrftIntervention(embed_dim=width, low_rank_dimension=rank)
    intervention.load_state_dict(
        grft.target.state_dict() | {"rotate_layer": grft.basis.weight.detach().T}
    )
    representation = {
        "layer": layer,
        "component": _component(model, layer),
        "low_rank_dimension": rank,
        "intervention": intervention,
    }
    return ReftConfig(representations=[representation])


def _component(model: PreTrainedModel, layer: int) -> str:
    """pyreft's name for a layer's output, or its path in a model that pyreft does not know."""
    if type(model) in type_to_module_mapping:
        return "block_output"
    depth = model.config.get_text_config().num_hidden_layers
    inside = set(model.get_decoder().modules())
    return next(
        f"{name}[{layer}].output"
        for name, module in model.named_modules()
        if module in inside and isinstance(module, nn.ModuleList) and len(module) == depth
    )


def _edited_positions(subspaces: Any, batch: int, time: int) -> Tensor:  # (batch, time)
    rows = torch.as_tensor([] if subspaces is None else subspaces).cpu()
    fits = rows.ndim == 2 and rows.shape[1] == 2 and len(rows) and batch % len(rows) == 0
    if not fits or not set(rows[:, 0].tolist()) <= {0, 1}:
        raise InputError(
            f"subspaces is {subspaces!r}; Grft needs [gate, first_position] for each of {batch} "
            "rows, with a gate of 0 or 1. GrftBridge.prepare computes them."
        )
    # Beams and extra samples follow the row that they came from.
    gate, first = rows.repeat_interleave(batch // len(rows), dim=0).split(1, dim=1)
    if time == 1:  # a decoding step, which comes after every position of the prompt
        return gate.bool()
    if first.max() >= time:
        raise InputError(
            f"Grft is to edit from position {int(first.max())}, but sees only {time} positions. "
            "Pass whole prompts, and no unit_locations."
        )
    return gate.bool() & (torch.arange(time) >= first)
