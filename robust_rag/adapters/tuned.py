"""LoRA and fully tuned weights. Their folders also load in plain PEFT and transformers."""

import hashlib
import math
import shutil
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field
from safetensors import safe_open
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from robust_rag import disk
from robust_rag.adapters.folder import (
    CARD_FILE,
    CONFIG_FILE,
    BaseConfig,
    read_config,
    require_free,
)
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.load import load_weights
from robust_rag.engine.network import twin
from robust_rag.errors import AdapterError

Kind = Literal["lora", "full"]

_RL_BASE = "robust_rag_rl_base_model"
"""A field of the model's own config, which goes wherever the model goes, as to the Hub."""


class TunedConfig(BaseConfig, frozen=True):
    kind: Kind
    weights_sha256: dict[str, str] = Field(min_length=1)
    """By file name."""


def save(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    config: BaseConfig,
    card: str,
    folder: Path,
    *,
    overwrite: bool = False,
) -> None:
    """Write a PEFT or transformers model. Each file appears whole, the config last."""
    require_free(folder, overwrite=overwrite)
    with disk.replacing(folder, last=CONFIG_FILE) as new:
        if config.kind == "full" and config.by_rl:
            setattr(model.config, _RL_BASE, config.base_model)
        model.save_pretrained(new)
        if config.kind == "full":
            tokenizer.save_pretrained(new)
        sums = {path.name: _sha256(path) for path in new.glob("*.safetensors")}
        whole = TunedConfig.model_validate(config.model_dump() | {"weights_sha256": sums})
        (new / CARD_FILE).write_text(card, encoding="utf-8")
        (new / CONFIG_FILE).write_text(whole.model_dump_json(indent=1), encoding="utf-8")
        for weights in sums:  # safetensors makes them private, and a server may be another user
            shutil.copymode(new / CONFIG_FILE, new / weights)
        if config.kind == "full":
            # transformers would put a LoRA that it found here on top of the new weights.
            (folder / "adapter_config.json").unlink(missing_ok=True)


def load(folder: Path, base: LanguageModel) -> LanguageModel:
    """The tuned model, on the base's device and in its dtype. The base is left as it is."""
    if (config := checked(folder, base)).kind == "full":
        return base.with_weights(load_weights(folder, base.network.device, base.model.dtype))
    tuned = base.with_weights(with_lora(folder, base).get_base_model())
    # RL makes a model sure of its guesses too, and the judge would take that for knowledge.
    tuned.recalls_untuned = config.by_rl
    return tuned


def base_before_rl(model: LanguageModel) -> str | None:
    """The model that this one was made from, if RL weights came with it."""
    folder = Path(model.name).expanduser()
    if (folder / CONFIG_FILE).is_file():
        config = read_config(folder, BaseConfig)
        return config.base_model if config.by_rl else None
    return getattr(model.model.config, _RL_BASE, None)


def checked(folder: Path, base: LanguageModel) -> TunedConfig:
    """The config of a folder that is whole, and is for this model."""
    config = read_config(folder, TunedConfig)
    config.require_base(base)
    for name, wanted in config.weights_sha256.items():
        if not (folder / name).is_file() or _sha256(folder / name) != wanted:
            raise AdapterError(
                f"{folder / name} is damaged: its checksum is not the one in {CONFIG_FILE}."
            )
    return config


def with_lora(folder: Path, base: LanguageModel) -> Any:
    """A PEFT model that shares the base's weights."""
    from peft import PeftModel  # slow to import

    try:
        return PeftModel.from_pretrained(twin(base.model), folder, local_files_only=True)
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise AdapterError(f"The LoRA weights in {folder} cannot be loaded: {error}") from error


def merged(model: Any) -> PreTrainedModel:
    """A PEFT model's LoRA folded in, in float32, since 16 bits would round much of it away. A
    float32 model on the CPU is changed in place."""
    folding: Any = twin(model)
    return folding.to("cpu", torch.float32).merge_and_unload()


def count_parameters(folder: Path) -> int:
    total = 0
    for name in read_config(folder, TunedConfig).weights_sha256:
        with safe_open(folder / name, "pt") as file:
            total += sum(math.prod(file.get_slice(key).get_shape()) for key in file.offset_keys())
    return total


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
