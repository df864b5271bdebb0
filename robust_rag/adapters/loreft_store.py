"""Adapter folders of the kind `loreft`: made from pyreft's files, and loaded again."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from robust_rag.adapters import pyreft_files
from robust_rag.adapters.folder import CONFIG_FILE, BaseConfig, read_config, require_free
from robust_rag.adapters.loreft import Loreft, Site
from robust_rag.adapters.weights import fill_module, save_module
from robust_rag.engine.fingerprint import Fingerprint
from robust_rag.engine.load import load_model
from robust_rag.errors import AdapterError

WEIGHTS_FILE = "loreft.safetensors"


class LoreftConfig(BaseConfig, frozen=True):
    kind: Literal["loreft"] = "loreft"
    sites: list[Site] = Field(min_length=1)
    weights_sha256: str = ""


@dataclass(frozen=True)
class LoreftAdapter:
    config: LoreftConfig
    loreft: Loreft


def import_reft(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str],
    positions: str,
    share_weights: bool | None = None,
    activation: str = "linear",
    revision: str | None = None,
    overwrite: bool = False,
) -> LoreftConfig:
    """Make an adapter folder from the LoReFT weights that pyreft saved for `model`.

    `pyreft_files.read` says what `positions`, `share_weights` and `activation` mean.
    """
    source, out = Path(source).expanduser(), Path(out).expanduser()
    require_free(out, overwrite=overwrite)
    loreft = pyreft_files.read(
        source, positions, share_weights=share_weights, activation=activation
    )
    # Only a few of its weights are read, and the fingerprint rounds them to bfloat16 anyway.
    base = load_model(model, device="cpu", dtype="bfloat16", revision=revision, frozen=False)
    fingerprint, top = Fingerprint.of(base.model), max(site.layer for site in loreft.sites)
    if loreft.width != fingerprint.width or top >= fingerprint.depth:
        raise AdapterError(
            f"The weights in {source} are for another model: they edit layer {top} at width "
            f"{loreft.width}, and {base.name} has layers 0 to {fingerprint.depth - 1} of width "
            f"{fingerprint.width}."
        )
    config = LoreftConfig(
        base_model=base.name,
        revision=base.revision,
        fingerprint=fingerprint,
        sites=loreft.sites,
        recipe={"imported_from": "pyreft", "positions": positions},
    )
    save_module(loreft, config, _card(config), out / WEIGHTS_FILE, overwrite=overwrite)
    return read_config(out, LoreftConfig)


def load(folder: Path) -> LoreftAdapter:
    config = read_config(folder, LoreftConfig)
    if (top := max(site.layer for site in config.sites)) >= config.fingerprint.depth:
        raise AdapterError(f"{folder / CONFIG_FILE} is damaged: the model has no layer {top}.")
    loreft = Loreft(config.fingerprint.width, config.sites)
    fill_module(loreft, folder / WEIGHTS_FILE, config.weights_sha256)
    return LoreftAdapter(config, loreft)


def _card(config: LoreftConfig) -> str:
    sites = "\n".join(f"- {site}" for site in config.sites)
    return f"""---
library_name: robust-rag
---

# LoReFT weights for {config.base_model}

Imported from pyreft, whose files name neither the training data nor a licence. Load them with
`RobustLLM("{config.base_model}", adapter=THIS_FOLDER, method="plain")`.

{sites}
"""
