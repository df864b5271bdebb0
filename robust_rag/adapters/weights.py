"""One module's weights in an adapter folder: safetensors, with a checksum in the config."""

import hashlib
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import nn

from robust_rag.adapters.folder import CARD_FILE, CONFIG_FILE, BaseConfig, read_bytes, require_free
from robust_rag.errors import AdapterError


def save_module(
    module: nn.Module, config: BaseConfig, card: str, path: Path, *, overwrite: bool
) -> None:
    """Write `path`, and beside it the card and the config, whose `weights_sha256` is filled in.

    Each file appears whole, the config last; other files are left alone.
    """
    folder = path.parent
    require_free(folder, overwrite=overwrite)
    tensors = {name: t.detach().cpu().contiguous() for name, t in module.state_dict().items()}
    weights = safetensors.torch.save(tensors)
    config = config.model_copy(update={"weights_sha256": _sha256(weights)})
    files = {
        CARD_FILE: card.encode(),
        path.name: weights,
        CONFIG_FILE: config.model_dump_json(indent=1).encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f".{name}.new").write_bytes(content)
    for name in files:
        (folder / f".{name}.new").replace(folder / name)


def fill_module(module: nn.Module, path: Path, sha256: str) -> None:
    """Load the weights into a module of their shape, and freeze it."""
    weights = read_bytes(path)
    if _sha256(weights) != sha256:
        raise AdapterError(f"{path} is damaged: its checksum is not the one in {CONFIG_FILE}.")
    try:
        module.load_state_dict(safetensors.torch.load(weights))
    except (SafetensorError, RuntimeError) as error:
        raise AdapterError(f"{path} is damaged: it does not fit {CONFIG_FILE}.") from error
    module.requires_grad_(False)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
