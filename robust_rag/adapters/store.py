"""Adapter folders: a config, safetensors and a model card."""

import hashlib
import json
import os
import shlex
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
from huggingface_hub import snapshot_download
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError

from robust_rag.adapters.grft import Grft
from robust_rag.errors import AdapterError
from robust_rag.model.fingerprint import Fingerprint
from robust_rag.model.language_model import LanguageModel

FORMAT_VERSION = 1
CONFIG_FILE = "robust_rag_config.json"
WEIGHTS_FILE = "grft.safetensors"
CARD_FILE = "README.md"
BUNDLED = Path(__file__).parent / "bundled"


class Calibration(BaseModel, frozen=True):
    """What the heads read. Each head's threshold is folded into its bias, so it is 0."""

    state_features: list[str]
    """Read by `gate` and `unhelpful`; each is as wide as the model."""
    scalar_features: list[str]
    """Read by the same heads, after the states."""
    memory_features: list[str]
    """Read by `firm`."""


class AdapterConfig(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    library_version: str = Field(default_factory=lambda: version("robust-rag"))
    kind: Literal["grft"] = "grft"
    base_model: str
    revision: str | None
    fingerprint: Fingerprint
    layer: int = Field(ge=0)
    rank: int = Field(ge=1)
    positions: int = Field(ge=1)
    """The edit applies to this many last tokens of the prompt and draft, and to what follows."""
    calibration: Calibration
    recipe: dict[str, Any]
    """With the data and the seed."""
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
    """Write an adapter. Each file appears whole, the config last; other files are left alone."""
    require_free(folder, overwrite=overwrite)
    tensors = {name: t.detach().cpu().contiguous() for name, t in adapter.grft.state_dict().items()}
    weights = safetensors.torch.save(tensors)
    config = adapter.config.model_copy(update={"weights_sha256": _sha256(weights)})
    files = {
        CARD_FILE: card.encode(),
        WEIGHTS_FILE: weights,
        CONFIG_FILE: config.model_dump_json(indent=1).encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f".{name}.new").write_bytes(content)
    for name in files:
        (folder / f".{name}.new").replace(folder / name)


def require_free(folder: Path, *, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise AdapterError(f"{folder} is a file; name a folder.")
    taken = [name for name in (CONFIG_FILE, WEIGHTS_FILE, CARD_FILE) if (folder / name).exists()]
    if taken and not overwrite:
        raise AdapterError(
            f"{folder} already holds {taken[0]}. Name another folder, or pass --overwrite."
        )


def locate(name: str | os.PathLike[str]) -> Path:
    """The folder of that name, or else a download of the Hub repository."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    missing = f"The adapter {os.fspath(name)!r} is not a folder"
    # A mistyped path, such as runs/grtf, must not fetch a stranger's repository of that name.
    if not isinstance(name, str) or name.count("/") != 1 or folder.parent.exists():
        raise AdapterError(f"{missing}.")
    try:
        return Path(snapshot_download(name, allow_patterns=[CONFIG_FILE, WEIGHTS_FILE]))
    except Exception as error:  # the Hub client raises many kinds
        cause = str(error).strip().partition("\n")[0]
        raise AdapterError(f"{missing}, and cannot be fetched from the Hub: {cause}") from error


def load(folder: Path) -> Adapter:
    config = _read_config(folder / CONFIG_FILE)
    path = folder / WEIGHTS_FILE
    weights = _read(path)
    if _sha256(weights) != config.weights_sha256:
        raise AdapterError(f"{path} is damaged: its checksum is not the one in {CONFIG_FILE}.")
    try:
        grft = blank_grft(config)
        grft.load_state_dict(safetensors.torch.load(weights))
    except (SafetensorError, RuntimeError) as error:
        raise AdapterError(f"{path} is damaged: it does not fit {CONFIG_FILE}.") from error
    return Adapter(config, grft.requires_grad_(False))


def for_model(model: LanguageModel, chosen: Adapter | None) -> Adapter:
    """The chosen adapter, or with none the bundled one, provided that it was made for the model."""
    fingerprint = Fingerprint.of(model.model)
    candidates = [chosen] if chosen else [load(p.parent) for p in BUNDLED.glob(f"*/{CONFIG_FILE}")]
    for adapter in candidates:
        if adapter.config.fingerprint.matches(fingerprint):
            return adapter
    problem = (
        f"The adapter was trained for another model, {chosen.config.base_model}, whose weights "
        f"are not those of {model.name}. Pass model={chosen.config.base_model!r} to use it."
        if chosen
        else f"No Grft weights are bundled for {model.name}."
    )
    raise AdapterError(
        f"{problem} To train weights for this model, run `python -m robust_rag.train grft --model "
        f"{shlex.quote(model.name)} --out DIR` and pass DIR as the adapter. "
        "The method 'plain' needs none."
    )


def _read_config(path: Path) -> AdapterConfig:
    try:
        fields = json.loads(_read(path))
        found = fields["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise AdapterError(f"{path} is damaged: it is not JSON with a format_version.") from error
    if found != FORMAT_VERSION:
        raise AdapterError(
            f"{path} has format version {found}, and this robust-rag reads {FORMAT_VERSION}. "
            "Upgrade robust-rag."
        )
    try:
        config = AdapterConfig.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise AdapterError(f"{path} is damaged: {field}: {first['msg']}.") from error
    if config.layer >= config.fingerprint.depth:
        raise AdapterError(f"{path} is damaged: the model has no layer {config.layer}.")
    return config


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise AdapterError(f"The adapter's {path} cannot be read: {error.strerror}.") from error


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
