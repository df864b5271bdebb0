"""The features that a gate may read, by name. Each adapter lists those of its own gate."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from robust_rag.adapters.store import GateInputs
from robust_rag.errors import AdapterError
from robust_rag.grft import FeatureGroup, drafting, memory

_PROMPT_STATE = "state_after_prompt"
_STATES: dict[FeatureGroup, tuple[str, ...]] = {
    "prompt-state": (_PROMPT_STATE,),
    "draft-states": drafting.STATES,
}
_SCALARS: dict[FeatureGroup, tuple[str, ...]] = {
    "draft": drafting.SCALARS,
    "closed-book": memory.SCALARS,
}


def inputs_of(groups: Iterable[FeatureGroup]) -> GateInputs:
    chosen = set(groups)
    states, scalars = (
        [name for group, names in kind.items() if group in chosen for name in names]
        for kind in (_STATES, _SCALARS)
    )
    return GateInputs(state_features=states, scalar_features=scalars)


def require_computed(inputs: GateInputs) -> None:
    every = inputs_of([*_STATES, *_SCALARS])
    if not (
        set(inputs.state_features) <= set(every.state_features)
        and set(inputs.scalar_features) <= set(every.scalar_features)
    ):
        raise AdapterError("The gate reads features that this robust-rag does not compute.")


def reads_memory(inputs: GateInputs) -> bool:
    return not set(inputs.scalar_features).isdisjoint(memory.SCALARS)


def vector(
    inputs: GateInputs, drafted: Tensor, prompt_state: Tensor, recalled: Mapping[str, float]
) -> Tensor:
    """What the gate multiplies. `drafted` and `prompt_state` are those of a `drafting.Trace`."""
    count = len(drafting.SCALARS)
    states = dict(zip(drafting.STATES, drafted[:-count].chunk(len(drafting.STATES)), strict=True))
    states[_PROMPT_STATE] = prompt_state
    scalars = dict(zip(drafting.SCALARS, drafted[-count:].tolist(), strict=True)) | dict(recalled)
    return torch.cat(
        [
            *(states[name] for name in inputs.state_features),
            drafted.new_tensor([scalars[name] for name in inputs.scalar_features]),
        ]
    )
