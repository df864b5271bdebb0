"""Grft weights on disk, and those that ship in the package."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from robust_rag.adapters.folder import CONFIG_FILE, BaseConfig, read_config
from robust_rag.adapters.grft import Grft
from robust_rag.adapters.weights import fill_module, save_module
from robust_rag.errors import AdapterError
from robust_rag.model.fingerprint import Fingerprint
from robust_rag.model.language_model import LanguageModel

WEIGHTS_FILE = "grft.safetensors"
BUNDLED = Path(__file__).parent / "bundled"


class Calibration(BaseModel, frozen=True):
    """What the heads read. Each head's threshold is folded into its bias, so it is 0."""

    state_features: list[str]
    """Read by `gate` and `unhelpful`; each is as wide as the model."""
    scalar_features: list[str]
    """Read by the same heads, after the states."""
    memory_features: list[str]
    """Read by `firm`."""


class AdapterConfig(BaseConfig, frozen=True):
    kind: Literal["grft"] = "grft"
    layer: int = Field(ge=0)
    rank: int = Field(ge=1)
    positions: int = Field(ge=1)
    """The edit applies to this many last tokens of the prompt and draft, and to what follows."""
    calibration: Calibration
    weights_sha256: str = ""


@dataclass(frozen=True)
class Adapter:
    config: AdapterConfig
    grft: Grft


def blank_grft(config: AdapterConfig) -> Grft:
    """An untrained module of the shape that the config describes."""
    width, names = config.fingerprint.width, config.calibration
    context_features = width * len(names.state_features) + len(names.scalar_features)
    return Grft(width, config.rank, context_features, len(names.memory_features))


def save(adapter: Adapter, card: str, folder: Path, *, overwrite: bool = False) -> None:
    save_module(adapter.grft, adapter.config, card, folder / WEIGHTS_FILE, overwrite=overwrite)


def load(folder: Path) -> Adapter:
    config = read_config(folder, AdapterConfig)
    if config.layer >= config.fingerprint.depth:
        raise AdapterError(
            f"{folder / CONFIG_FILE} is damaged: the model has no layer {config.layer}."
        )
    grft = blank_grft(config)
    fill_module(grft, folder / WEIGHTS_FILE, config.weights_sha256)
    return Adapter(config, grft)


def for_model(model: LanguageModel, chosen: Adapter | None) -> Adapter:
    """The chosen adapter, or with none the bundled one, provided that it was made for the model."""
    fingerprint = Fingerprint.of(model.model)
    candidates = [chosen] if chosen else [load(p.parent) for p in BUNDLED.glob(f"*/{CONFIG_FILE}")]
    for adapter in candidates:
        if adapter.config.fingerprint.matches(fingerprint):
            return adapter
    problem = (
        chosen.config.mismatch(model)
        if chosen
        else f"No Grft weights are bundled for {model.name}."
    )
    raise AdapterError(
        f"{problem} To train weights for this model, run `python -m robust_rag.train grft --model "
        f"{shlex.quote(model.name)} --out DIR` and pass DIR as the adapter. "
        "The method 'plain' needs none."
    )
