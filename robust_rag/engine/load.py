"""Load a model on the best device, in the fastest dtype that is safe there."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from robust_rag.engine.language_model import LanguageModel
from robust_rag.errors import InputError, ModelError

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
    """bfloat16 where the hardware has it, else float32: some models overflow in float16."""
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype in _DTYPES:
        return _DTYPES[dtype]
    if dtype != "auto":
        raise InputError(f"dtype is {dtype!r}; use 'auto' or one of {', '.join(_DTYPES)}.")
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def load_model(
    model: str | os.PathLike[str] | PreTrainedModel,
    *,
    tokenizer: Any = None,
    device: str | torch.device = "auto",
    dtype: str | torch.dtype = "auto",
    revision: str | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    frozen: bool = True,
) -> LanguageModel:
    """From a Hub id or a folder, or around a loaded model, which is never moved or cast.

    Pass `frozen=False` to change the weights afterwards.
    """
    options = {"revision": revision, "trust_remote_code": False, **(model_kwargs or {})}
    if isinstance(model, str | os.PathLike):
        target = pick_device(device)
        placement = {"device_map": target, "dtype": pick_dtype(dtype, target)}
        loaded = from_pretrained(AutoModelForCausalLM, model, placement | options)
    elif isinstance(model, PreTrainedModel):
        loaded = model
    else:
        raise InputError(
            f"model is a {type(model).__name__}; give a Hub id, a folder or a transformers model."
        )
    if tokenizer is None and not loaded.name_or_path:
        raise InputError("This loaded model does not say where it came from; pass tokenizer= too.")
    if tokenizer is None or isinstance(tokenizer, str | os.PathLike):
        shared = ("trust_remote_code", "token", "cache_dir", "local_files_only")
        keys = shared if tokenizer else (*shared, "revision", "subfolder")
        access = {key: options[key] for key in keys if key in options}
        tokenizer = from_pretrained(AutoTokenizer, tokenizer or loaded.name_or_path, access)
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise InputError(
            f"tokenizer is a {type(tokenizer).__name__}; give a Hub id, a folder or a tokenizer."
        )
    return LanguageModel(
        loaded, tokenizer, chat_template_kwargs, frozen=frozen and loaded is not model
    )


def load_weights(folder: Path, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    options = {"device_map": device, "dtype": dtype, "use_safetensors": True}
    return from_pretrained(AutoModelForCausalLM, folder, options | {"trust_remote_code": False})


def from_pretrained(auto: Any, name: str | os.PathLike[str], options: dict[str, Any]) -> Any:
    try:
        return auto.from_pretrained(os.fspath(name), **options)
    except Exception as error:  # the Hub, safetensors and transformers each raise their own kinds
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"Cannot load {os.fspath(name)!r}: {cause}") from error
