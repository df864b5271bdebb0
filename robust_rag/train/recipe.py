"""What to train, on what, and how."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError

from robust_rag.errors import DataError
from robust_rag.evaluate.prompts import PromptName
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER
from robust_rag.settings import DEFAULT_MODEL


class Recipe(BaseModel, frozen=True, extra="forbid"):
    """The defaults are the recipe that `python -m robust_rag.train grft` runs."""

    model: str = DEFAULT_MODEL
    revision: str | None = None
    device: str = "auto"
    dtype: str = "auto"
    embedder: str = DEFAULT_EMBEDDER
    """Finds distracting passages and wrong answers."""
    seed: int = 0

    data: list[str] = Field(["starter"], min_length=1)
    """Data sets or question files, whose train and validation splits are used."""
    max_known: int = Field(200, ge=1)
    """Training questions from each data set; validation takes half as many."""
    max_unknown: int = Field(120, ge=1)
    false_contexts: int = Field(1, ge=1)
    """For each known question."""

    layer: int | None = Field(None, ge=0)
    """Counted from 0. By default, a little past the middle of the model."""
    rank: int = Field(4, ge=1)
    positions: int = Field(5, ge=1)
    epochs: int = Field(4, ge=1)
    max_steps: int | None = Field(None, ge=1)
    batch_size: int = Field(5, ge=1)
    learning_rate: float = Field(2e-2, gt=0)
    false_alarm_rate: float = Field(0.15, gt=0, lt=1)
    """The share of true validation contexts that may open the gate."""

    test_data: list[str] | None = None
    """What the closing figures are measured on; by default, `data`."""
    test_known: int = Field(100, ge=1)
    """Test questions from each data set."""
    test_unknown: int = Field(100, ge=1)
    test_prompts: list[PromptName] = Field(["default"], min_length=1)

    @classmethod
    def read(cls, path: Path | None, **changes: Any) -> Self:
        """A TOML file's recipe, or the default one, with the changes that are not None."""
        try:
            fields = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        except (OSError, ValueError) as error:
            raise DataError(f"The recipe {path} cannot be read as UTF-8 TOML: {error}") from error
        try:
            return cls(**fields | {k: v for k, v in changes.items() if v is not None})
        except ValidationError as error:
            first = error.errors()[0]
            raise DataError(f"Recipe field {first['loc'][0]}: {first['msg']}.") from error
