"""Read the LoReFT weights that pyreft saved, without pyreft and without running pickled code."""

import pickle
import re
from pathlib import Path
from typing import Any, get_args

import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from robust_rag.adapters.loreft import Activation, Loreft, Site
from robust_rag.errors import AdapterError, InputError

_LOREFT = "<class 'pyreft.interventions.LoreftIntervention'>"
_LAYER_PATH = re.compile(
    r"(?:(?:model|language_model|decoder|transformer|gpt_neox)\.)+(?:layers|h)[.\[](\d+)\]?\.output"
)
# pyreft saves a representation as a list. These are the places of the fields that matter here.
_LAYER, _COMPONENT, _UNIT, _GROUP_AND_LINK = 0, 1, 2, slice(8, 10)


class _Config(BaseModel):
    representations: list[list[Any]] = Field(min_length=1)
    intervention_types: list[str]
    sorted_keys: list[str]


def read(
    folder: Path, positions: str, *, share_weights: bool | None = None, activation: str = "linear"
) -> Loreft:
    """Read the folder that `ReftModel.save` wrote. pyreft saves none of the other arguments.

    Args:
        positions: The prompt's first and last tokens that were edited: "f7+l7", "f7" or "l1".
        share_weights: Whether each intervention edits both ends. Otherwise the first half of them
            edit the start and the rest the end, which is assumed if both halves name the same
            layers.
        activation: The interventions' `act_fn`.
    """
    first, last = _parse_positions(positions)
    if activation not in get_args(Activation):
        raise InputError(
            f"The activation {activation!r} cannot be imported; "
            f"these can: {', '.join(get_args(Activation))}."
        )
    if (folder / "intervenable_model").is_dir():  # where pyreft's trainer saves
        folder /= "intervenable_model"
    path = folder / "config.json"
    config = _read_config(path)
    pairs = zip(config.representations, config.intervention_types, strict=True)
    layers = [_layer(fields, kind, path) for fields, kind in pairs]
    ends = _ends(layers, first, last, share_weights)
    if (tuned := folder / "pytorch_model.bin").exists() and _read_tensors(tuned):
        raise AdapterError(f"{tuned} holds tuned weights of the model, which cannot be imported.")
    edits = [_read_edit(folder / f"intkey_{key}.bin") for key in config.sorted_keys]
    shapes = [edit["basis.weight"].shape for edit in edits]
    width = shapes[0][1]
    if any(other != width for _, other in shapes):
        raise AdapterError(f"The interventions in {folder} are not all of one width.")
    sites = [
        Site.model_validate({"layer": layer, "rank": rank, "activation": activation, **end})
        for layer, (rank, _), end in zip(layers, shapes, ends, strict=True)
    ]
    loreft = Loreft(width, sites).requires_grad_(False)
    for module, weights in zip(loreft, edits, strict=True):
        module.load_state_dict(weights)
    return loreft


def _parse_positions(positions: str) -> tuple[int, int]:
    found = re.fullmatch(r"f(\d+)\+l(\d+)|f(\d+)|l(\d+)", positions)
    first, last = (found[1] or found[3], found[2] or found[4]) if found else (0, 0)
    if not any(counts := (int(first or 0), int(last or 0))):
        raise InputError(
            f"positions is {positions!r}; give the first and last tokens that training edited, "
            "such as 'f7+l7', 'f7' or 'l1'."
        )
    return counts


def _ends(layers: list[int], first: int, last: int, shared: bool | None) -> list[dict[str, int]]:
    half, odd = divmod(len(layers), 2)
    if shared is None:
        shared = layers[:half] != layers[half:]
    if shared or not (first and last):
        return [{"first": first, "last": last}] * len(layers)
    if odd:
        raise InputError(
            "Separate weights for the first and last tokens need an even number of "
            f"interventions, and there are {len(layers)}."
        )
    return [{"first": first, "last": 0}] * half + [{"first": 0, "last": last}] * half


def _read_config(path: Path) -> _Config:
    try:
        config = _Config.model_validate_json(path.read_bytes())
    except OSError as error:
        raise AdapterError(f"pyreft's {path} cannot be read: {error.strerror}.") from error
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise AdapterError(f"{path} is not a config that pyreft saved: {cause}.") from error
    if not len(config.representations) == len(config.intervention_types) == len(config.sorted_keys):
        raise AdapterError(f"{path} is damaged: its lists differ in length.")
    for key in config.sorted_keys:
        if not re.fullmatch(r"[\w.\[\]#]+", key):  # it becomes part of a file's name
            raise AdapterError(f"{path} is damaged: {key!r} is not the key of an intervention.")
    return config


def _layer(fields: list[Any], kind: str, path: Path) -> int:
    """The decoder layer whose output a representation names."""
    if kind != _LOREFT:
        raise AdapterError(f"{path} names {kind!r}; only LoreftIntervention can be imported.")
    if len(fields) <= _UNIT or fields[_UNIT] != "pos":
        raise AdapterError(f"{path} has {fields[:3]}; only the unit 'pos' can be imported.")
    if any(key is not None for key in fields[_GROUP_AND_LINK]):
        raise AdapterError(f"{path} has grouped or linked interventions, which cannot be imported.")
    layer, component = fields[_LAYER], fields[_COMPONENT]
    if found := _LAYER_PATH.fullmatch(str(component)):
        return int(found[1])
    if component != "block_output":
        raise AdapterError(
            f"{path} names the component {component!r}; only a decoder layer's output can be "
            "imported: 'block_output', or a path such as 'model.layers[8].output'."
        )
    if not str(layer).isdecimal():
        raise AdapterError(f"{path} names the layer {layer!r}, which is not a number from 0.")
    return int(layer)


def _read_edit(path: Path) -> dict[str, Tensor]:
    """One intervention's weights, under the names that `Edit` gives them."""
    saved = _read_tensors(path)
    if saved.keys() != {"weight", "bias", "rotate_layer"}:
        raise AdapterError(f"{path} holds {list(saved)}, not weight, bias and rotate_layer.")
    weight, bias, rotation = saved["weight"], saved["bias"], saved["rotate_layer"]
    fits = weight.ndim == 2 and weight.shape == rotation.shape[::-1]
    if not fits or bias.shape != weight.shape[:1] or not weight.numel():
        raise AdapterError(f"{path} is damaged: the shapes of its weights do not fit each other.")
    if not all(tensor.float().isfinite().all() for tensor in saved.values()):
        raise AdapterError(f"{path} holds weights that are not finite.")
    return {"basis.weight": rotation.T, "target.weight": weight, "target.bias": bias}


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise AdapterError(f"pyreft's {path} cannot be read: {error.strerror}.") from error
    except pickle.UnpicklingError as error:
        raise AdapterError(
            f"{path} is refused: it is not plain tensors, and loading it could run code."
        ) from error
    except Exception as error:  # a cut or foreign file fails in many ways
        raise AdapterError(f"{path} is damaged: torch cannot read it.") from error
    if not isinstance(saved, dict) or not all(isinstance(t, Tensor) for t in saved.values()):
        raise AdapterError(f"{path} is damaged: it does not hold named tensors.")
    return saved
