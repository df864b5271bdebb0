"""What adapter folders of every kind share: a config, a model card, and whose weights they are."""

import json
import logging
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import snapshot_download
from pydantic import BaseModel, Field, ValidationError

from robust_rag.adapters.migration import calibration_from_format_2
from robust_rag.engine.fingerprint import Fingerprint
from robust_rag.engine.language_model import LanguageModel
from robust_rag.errors import AdapterError

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
CONFIG_FILE = "robust_rag_config.json"
CARD_FILE = "README.md"


class BaseConfig(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    library_version: str = Field(default_factory=lambda: version("robust-rag"))
    kind: str
    base_model: str
    revision: str | None
    """The base model's commit on the Hub. None if it came from a folder."""
    fingerprint: Fingerprint
    recipe: dict[str, Any]
    """With the data and the seed."""

    @property
    def by_rl(self) -> bool:
        return "rl" in self.recipe  # the other trainers leave that table out

    def require_base(self, model: LanguageModel) -> None:
        if not self.fingerprint.matches(Fingerprint.of(model.model)):
            raise AdapterError(self.mismatch(model))
        self.warn_of_other_revision(model)

    def is_for_other_revision(self, model: LanguageModel) -> bool:
        both_known = self.revision is not None and model.revision is not None
        return both_known and self.base_model == model.name and self.revision != model.revision

    def warn_of_other_revision(self, model: LanguageModel) -> None:
        """The fingerprint covers the weights, but neither the tokenizer nor the chat template."""
        if self.is_for_other_revision(model):
            log.warning(
                f"The adapter was trained for {self.base_model} at revision {self.revision}, and "
                f"this is {model.revision}. Its chat template or tokenizer may differ."
            )

    def mismatch(self, model: LanguageModel) -> str:
        if model.quantised:
            return f"The adapter was trained for {self.base_model}, not for this quantised model."
        if self.is_for_other_revision(model):
            return (
                f"The adapter was trained for {self.base_model} at revision {self.revision}, whose "
                f"weights are not those of {model.revision}. Pass revision={self.revision!r} to "
                "use it."
            )
        return (
            f"The adapter was trained for another model, {self.base_model}, whose weights are "
            f"not those of {model.name}. Pass model={self.base_model!r} to use it."
        )


Config = TypeVar("Config", bound=BaseConfig)


def require_free(folder: Path, *, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise AdapterError(f"{folder} is a file; name a folder.")
    if (folder / "config.json").exists() and not (folder / CONFIG_FILE).exists():
        raise AdapterError(f"{folder} holds a model, and no adapter. Name another folder.")
    patterns = (CONFIG_FILE, "*.safetensors", "*config.json", CARD_FILE)
    taken = [path.name for pattern in patterns for path in folder.glob(pattern)]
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
        # The config first, so that naming a model by mistake does not download it.
        folder = Path(snapshot_download(name, allow_patterns=[CONFIG_FILE]))
        if (folder / CONFIG_FILE).exists():
            snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.jinja"])
        return folder
    except Exception as error:  # the Hub client raises many kinds
        cause = str(error).strip().partition("\n")[0]
        raise AdapterError(f"{missing}, and cannot be fetched from the Hub: {cause}") from error


def read_config(folder: Path, kind: type[Config]) -> Config:
    """`BaseConfig` reads a folder of any kind."""
    path = folder / CONFIG_FILE
    try:
        fields = json.loads(read_bytes(path))
        found = fields["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise AdapterError(f"{path} is damaged: it is not JSON with a format_version.") from error
    if found not in range(1, FORMAT_VERSION + 1):
        raise AdapterError(
            f"{path} has format version {found}, and this robust-rag reads up to "
            f"{FORMAT_VERSION}. Upgrade robust-rag."
        )
    if found == 2 and fields.get("judge"):
        try:
            fields["judge"] = calibration_from_format_2(fields["judge"])
        except (AttributeError, KeyError, TypeError) as error:
            raise AdapterError(f"{path} is damaged: its judge is not a calibration.") from error
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        if field == "kind" and "kind" in fields:
            raise AdapterError(
                f"{folder} holds weights of the kind {fields['kind']!r}: {first['msg']} here."
            ) from error
        raise AdapterError(f"{path} is damaged: {field}: {first['msg']}.") from error


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise AdapterError(f"The adapter's {path} cannot be read: {error.strerror}.") from error
