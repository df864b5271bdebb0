"""One module's weights in an adapter folder: safetensors, with a checksum in the config."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import nn

from robust_rag import disk
from robust_rag.adapters.folder import (
    CARD_FILE,
    CONFIG_FILE,
    FORMAT_VERSION,
    BaseConfig,
    read_bytes,
    require_free,
)
from robust_rag.errors import AdapterError


def save_module(
    module: nn.Module, config: BaseConfig, card: str, path: Path, *, overwrite: bool
) -> None:
    """Write `path`, and beside it the card and the config, whose `weights_sha256` is filled in."""
    tensors = {name: t.detach().cpu().contiguous() for name, t in module.state_dict().items()}
    weights = safetensors.torch.save(tensors)
    update = {"weights_sha256": _sha256(weights)}
    save_files(path.parent, config.model_copy(update=update), card, overwrite, {path.name: weights})


def save_files(
    folder: Path, config: BaseConfig, card: str, overwrite: bool, more: Mapping[str, bytes]
) -> None:
    """Each file appears whole, the config last; other files are left alone."""
    require_free(folder, overwrite=overwrite)
    config = config.model_copy(update={"format_version": FORMAT_VERSION})
    files = {
        CARD_FILE: card.encode(),
        **more,
        CONFIG_FILE: config.model_dump_json(indent=1).encode(),
    }
    with disk.replacing(folder, last=CONFIG_FILE) as new:
        for name, content in files.items():
            (new / name).write_bytes(content)


def fill_module(module: nn.Module, path: Path, sha256: str, unused: tuple[str, ...] = ()) -> None:
    """Load the weights into a module of their shape, and freeze it.

    Tensors whose names begin with one of `unused` are passed over.
    """
    weights = read_bytes(path)
    if _sha256(weights) != sha256:
        raise AdapterError(f"{path} is damaged: its checksum is not the one in {CONFIG_FILE}.")
    try:
        tensors = safetensors.torch.load(weights)
        module.load_state_dict({k: v for k, v in tensors.items() if not k.startswith(unused)})
    except (SafetensorError, RuntimeError) as error:
        raise AdapterError(f"{path} is damaged: it does not fit {CONFIG_FILE}.") from error
    module.requires_grad_(False)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
