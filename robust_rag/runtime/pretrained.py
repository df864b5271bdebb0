"""Load a transformers model on the best device, in the fastest dtype that is safe there."""

import os
from typing import Any

import torch

from robust_rag.errors import InputError, ModelError
from robust_rag.revisions import revision_for
from robust_rag.runtime.processor import cpu_has_bfloat16

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def pick_device(device: str | torch.device) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device == "auto":
        return accelerator or torch.device("cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"device is {device!r}; use 'auto', 'cpu', 'cuda' or 'mps'.") from error
    if chosen.type not in ("cpu", accelerator and accelerator.type):
        raise InputError(f"device is {device!r}, but torch finds no such device here.")
    return chosen


def pick_dtype(dtype: str | torch.dtype, device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it, else float32: some models overflow in float16.

    "int8" is for the language model's products alone, so for everything else it means "auto".
    """
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype in _DTYPES:
        return _DTYPES[dtype]
    if dtype not in ("auto", "int8"):
        raise InputError(f"dtype is {dtype!r}; use 'auto' or one of {', '.join(_DTYPES)}, int8.")
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        native = device.type == "cpu" and cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def from_pretrained(auto: Any, name: str | os.PathLike[str], options: dict[str, Any]) -> Any:
    """A model that we pin is loaded at its pin, unless the options name a revision."""
    options = options | {"revision": revision_for(name, options.get("revision"))}
    try:
        return auto.from_pretrained(os.fspath(name), **options)
    except Exception as error:  # the Hub, safetensors and transformers each raise their own kinds
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"Cannot load {os.fspath(name)!r}: {cause}") from error
