"""Load a language model with its tokenizer."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from robust_rag.engine.language_model import LanguageModel, is_quantised
from robust_rag.errors import InputError, ModelError
from robust_rag.revisions import loaded_commit
from robust_rag.runtime import int8
from robust_rag.runtime.pretrained import from_pretrained, pick_device, pick_dtype

_OWN_LOADING = {"dtype", "torch_dtype", "device_map", "quantization_config", "config"}
_LEAST_WIDTH_FOR_INT8 = 2048
"""In a narrower model, rounding each product's inputs takes longer than int8 saves."""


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
    fixed_date: bool = False,
    for_inference: bool = False,
) -> LanguageModel:
    """From a Hub id or a folder, or around a loaded model, which is never moved or cast.

    Pass `frozen=False` to change the weights afterwards. With `fixed_date`, a chat template
    that prints the date prints the same one every day, so that a run can be resumed.
    `for_inference` lets the dtype "auto" be int8, where that is faster.
    """
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    options |= model_kwargs or {}
    in_int8 = dtype == "int8"
    if isinstance(model, str | os.PathLike):
        target = pick_device(device)
        if in_int8 and not (target.type == "cpu" and int8.is_available()):
            raise InputError(
                "dtype='int8' needs device='cpu' on an x86 CPU, and a torch with FBGEMM. "
                "Otherwise use dtype='auto'."
            )
        if dtype == "auto" and for_inference and target.type == "cpu":
            in_int8 = not options.keys() & _OWN_LOADING and _gains_by_int8(model, options)
        stored_as: torch.dtype | str = pick_dtype(dtype, target)
        if in_int8 and stored_as == torch.float32:
            stored_as = "auto"  # as their file has them, so that they are never copied whole
        placement = {"device_map": target, "dtype": stored_as}
        loaded = from_pretrained(AutoModelForCausalLM, model, placement | options)
        if in_int8 and is_quantised(loaded.config):
            raise InputError(f"{model} is quantised already. Use dtype='auto', not 'int8'.")
        commit = loaded_commit(model, options["revision"], options.get("cache_dir"))
    elif isinstance(model, PreTrainedModel):
        loaded, commit = model, None
        options["revision"] = options["revision"] or "main"  # as the caller's own loading has it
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
    frozen = frozen and loaded is not model
    return LanguageModel(
        loaded,
        tokenizer,
        chat_template_kwargs,
        frozen=frozen,
        int8=in_int8 and loaded is not model,
        fixed_date=fixed_date,
        revision=commit,
    )


def _gains_by_int8(model: str | os.PathLike[str], options: dict[str, Any]) -> bool:
    try:
        config = from_pretrained(AutoConfig, model, options)
    except ModelError:  # a PEFT folder loads as a model, and has no configuration of its own
        return False
    is_wide = getattr(config.get_text_config(), "hidden_size", 0) >= _LEAST_WIDTH_FOR_INT8
    return is_wide and not is_quantised(config) and int8.is_available()


def load_weights(folder: Path, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    options = {"device_map": device, "dtype": dtype, "use_safetensors": True}
    return from_pretrained(AutoModelForCausalLM, folder, options | {"trust_remote_code": False})
