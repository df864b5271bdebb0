"""Grft weights and the judge's calibration on disk, and those that ship in the package."""

import logging
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from robust_rag.adapters.folder import CONFIG_FILE, BaseConfig, read_config
from robust_rag.adapters.grft import Grft
from robust_rag.adapters.weights import fill_module, save_module
from robust_rag.check.calibration import Calibration
from robust_rag.engine.fingerprint import Fingerprint
from robust_rag.engine.language_model import LanguageModel
from robust_rag.errors import AdapterError

log = logging.getLogger(__name__)

WEIGHTS_FILE = "grft.safetensors"
BUNDLED = Path(__file__).parent / "bundled"
KINDS = ("grft", "judge")
_FORMAT_1_HEADS = ("unhelpful.", "firm.")  # the judge's calibration has taken over their work


class GateInputs(BaseModel, frozen=True):
    """What the gate reads. Its threshold is folded into its bias, so it is 0."""

    state_features: list[str]
    """Each is as wide as the model."""
    scalar_features: list[str]


class JudgeConfig(BaseConfig, frozen=True):
    """A calibration with no Grft weights."""

    kind: Literal["judge"] = "judge"
    judge: Calibration
    reader_revision: str | None = None
    """The commit of the answer extractor that `judge` was fitted with."""


class AdapterConfig(BaseConfig, frozen=True):
    kind: Literal["grft"] = "grft"
    layer: int = Field(ge=0)
    rank: int = Field(ge=1)
    positions: int = Field(ge=1)
    """The edit applies to this many last tokens of the prompt and draft, and to what follows."""
    calibration: GateInputs
    weights_sha256: str = ""
    judge: Calibration | None = None
    reader_revision: str | None = None
    """The commit of the answer extractor that `judge` was fitted with."""


@dataclass(frozen=True)
class Adapter:
    config: AdapterConfig
    grft: Grft


Weights = Adapter | JudgeConfig


def blank_grft(config: AdapterConfig) -> Grft:
    """An untrained module of the shape that the config describes."""
    width, names = config.fingerprint.width, config.calibration
    context_features = width * len(names.state_features) + len(names.scalar_features)
    return Grft(width, config.rank, context_features)


def save(adapter: Adapter, card: str, folder: Path, *, overwrite: bool = False) -> None:
    save_module(adapter.grft, adapter.config, card, folder / WEIGHTS_FILE, overwrite=overwrite)


def load(folder: Path) -> Adapter:
    config = read_config(folder, AdapterConfig)
    if config.layer >= config.fingerprint.depth:
        raise AdapterError(
            f"{folder / CONFIG_FILE} is damaged: the model has no layer {config.layer}."
        )
    grft = blank_grft(config)
    unused = _FORMAT_1_HEADS if config.format_version == 1 else ()
    fill_module(grft, folder / WEIGHTS_FILE, config.weights_sha256, unused)
    return Adapter(config, grft)


def load_any(folder: Path) -> Weights:
    judge_alone = read_config(folder, BaseConfig).kind == "judge"
    return read_config(folder, JudgeConfig) if judge_alone else load(folder)


def config_of(weights: Weights) -> AdapterConfig | JudgeConfig:
    return weights.config if isinstance(weights, Adapter) else weights


def for_model(
    model: LanguageModel, chosen: Weights | None, *, for_judge: bool = False
) -> Weights | None:
    """The chosen weights, which must be the model's, or with none any that are bundled for it.

    The judge takes no bundled weights, since it is as accurate and faster without them.
    """
    if chosen:
        config_of(chosen).require_base(model)
        return chosen
    if for_judge:
        return None
    for path, config in _bundled_for(model):
        if config.kind in KINDS:
            config.warn_of_other_revision(model)
            return load_any(path)
    for _, config in _bundled():
        if config.kind in KINDS and config.is_for_other_revision(model):
            log.warning(f"The bundled weights are not used. {config.mismatch(model)}")
    return None


def bundled_rl(model: LanguageModel) -> Path:
    for path, config in _bundled_for(model):
        if config.by_rl:
            return path
    if model.quantised:
        raise AdapterError("No RL weights are bundled for a quantised model.")
    raise AdapterError(
        f"No RL weights are bundled for {model.name}. To train some, run `python -m "
        f"robust_rag.train rl --model {shlex.quote(model.name)} --out DIR` and pass DIR as the "
        "adapter."
    )


def _bundled_for(model: LanguageModel) -> Iterator[tuple[Path, BaseConfig]]:
    fingerprint = Fingerprint.of(model.model)
    for folder, config in _bundled():
        if config.fingerprint.matches(fingerprint):
            yield folder, config


def _bundled() -> Iterator[tuple[Path, BaseConfig]]:
    for folder in sorted(path.parent for path in BUNDLED.glob(f"*/{CONFIG_FILE}")):
        yield folder, read_config(folder, BaseConfig)


def own_calibration(weights: Weights | None) -> Calibration | None:
    return config_of(weights).judge if weights else None


def reader_revision(weights: Weights | None) -> str | None:
    """None leaves the answer extractor at our pin, which the general calibrations were made at."""
    return config_of(weights).reader_revision if weights else None


def require_grft(model: LanguageModel, weights: Weights | None) -> Adapter:
    if isinstance(weights, Adapter):
        return weights
    raise AdapterError(
        f"There are no Grft weights for {model.name}. To train some, run `python -m "
        f"robust_rag.train grft --model {shlex.quote(model.name)} --out DIR` and pass DIR as the "
        "adapter. The methods 'robust' and 'plain' need none."
    )
