"""What to train, on what, and how."""

import json
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from robust_rag.data.scenario import Scenario
from robust_rag.errors import DataError
from robust_rag.evaluate.prompts import PromptName
from robust_rag.grft import FeatureGroup
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER
from robust_rag.settings import DEFAULT_MODEL
from robust_rag.train.rl.plan import Plan

DEFAULT_READER = "deepset/roberta-base-squad2"
_JUDGE_QUESTIONS = 400
_KNOWN = (Scenario.CONTRADICTORY, Scenario.RANDOM, Scenario.DISTRACTED, Scenario.MATCHED)


class Lora(BaseModel, frozen=True, extra="forbid"):
    """The Grft paper's LoRA baseline, but for its 100 epochs."""

    rank: int = Field(default=4, ge=1)
    alpha: int = Field(default=8, ge=1)
    dropout: float = Field(default=0.05, ge=0, lt=1)
    modules: list[str] | None = None
    """By default, PEFT's choice for the architecture: q_proj and v_proj in a Llama."""
    epochs: int = Field(default=4, ge=1)
    batch_size: int = Field(default=4, ge=1)
    learning_rate: float = Field(default=4e-4, gt=0)


class Full(BaseModel, frozen=True, extra="forbid"):
    """The Grft paper's full fine-tuning baseline, but for its 100 epochs."""

    epochs: int = Field(default=4, ge=1)
    batch_size: int = Field(default=8, ge=1)
    learning_rate: float = Field(default=1e-5, gt=0)


class HeldOutTest(BaseModel, frozen=True, extra="forbid"):
    """One set of tables in the closing figures."""

    data: list[str] = Field(min_length=1)
    scenarios: dict[Scenario, Annotated[int, Field(ge=0)]]
    """The most cases of each scenario, from each data set."""


class Recipe(BaseModel, frozen=True, extra="forbid"):
    """The defaults are the recipe that `python -m robust_rag.train grft` runs."""

    model: str = DEFAULT_MODEL
    revision: str | None = None
    device: str = "auto"
    dtype: str = "auto"
    embedder: str = DEFAULT_EMBEDDER
    """Finds distracting passages and wrong answers."""
    index: str | None = None
    """An index folder to take distracting passages from, in place of the data's own."""
    seed: int = 0

    data: list[str] = Field(default=["starter"], min_length=1)
    """Data sets or question files, whose train and validation splits are used."""
    max_known: int = Field(default=200, ge=1)
    """Training questions from each data set; validation takes half as many."""
    max_unknown: int = Field(default=120, ge=1)
    false_contexts: int = Field(default=1, ge=1)
    """For each known question."""

    layer: int | None = Field(default=None, ge=0)
    """Counted from 0. By default, a little past the middle of the model."""
    rank: int = Field(default=4, ge=1)
    positions: int = Field(default=5, ge=1)
    epochs: int = Field(default=4, ge=1)
    max_steps: int | None = Field(default=None, ge=1)
    batch_size: int = Field(default=5, ge=1)
    learning_rate: float = Field(default=2e-2, gt=0)
    false_alarm_rate: float = Field(default=0.15, gt=0, lt=1)
    """The share of true validation contexts that may open the gate."""

    gate: Literal["supervised", "unsupervised", "none"] = "supervised"
    """The other two are the paper's ablations: no gate loss, and no gate."""
    gate_inputs: list[FeatureGroup] = Field(default=["draft-states", "draft"], min_length=1)
    """What the gate reads. The paper's own reads "prompt-state" alone."""

    judge_data: dict[str, Annotated[int, Field(ge=1)]] | None = None
    """The most questions to calibrate the judge on, by data set or file. Empty skips it."""
    reader: str = DEFAULT_READER

    lora: Lora = Lora()
    full: Full = Full()
    rl: Plan = Plan()

    test_data: list[str] | None = None
    """What the closing figures are measured on; by default, `data`."""
    test_known: int = Field(default=100, ge=0)
    """Test questions from each data set."""
    test_unknown: int = Field(default=100, ge=0)
    tests: dict[str, HeldOutTest] = {}
    """Tests by title, in place of the one that the three fields above describe."""
    test_prompts: list[PromptName] = Field(default=["default"], min_length=1)

    @property
    def calibrated_on(self) -> dict[str, int]:
        usual = dict.fromkeys(["starter", "private", *self.data], _JUDGE_QUESTIONS)
        return usual if self.judge_data is None else self.judge_data

    @property
    def held_out_tests(self) -> dict[str, HeldOutTest]:
        scenarios = dict.fromkeys(_KNOWN, self.test_known) | {Scenario.HELPFUL: self.test_unknown}
        usual = HeldOutTest(data=self.test_data or self.data, scenarios=scenarios)
        return self.tests or {"Held-out questions": usual}

    @classmethod
    def read(cls, path: Path | None, assignments: Sequence[str] = (), **changes: Any) -> Self:
        """A TOML file's recipe, or the default one, after "field=value" assignments and the
        changes that are not None."""
        fields = read_toml(path) if path else {}
        for assignment in assignments:
            for name, value in _parse(assignment).items():
                table = name in ("lora", "full", "rl") and all(
                    isinstance(given, dict) for given in (value, fields.get(name))
                )
                fields[name] = fields[name] | value if table else value
        try:
            return cls(**fields | {k: v for k, v in changes.items() if v is not None})
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            raise DataError(f"Recipe field {field}: {first['msg']}.") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DataError(f"The recipe {path} cannot be read as UTF-8 TOML: {error}") from error


def _parse(assignment: str) -> dict[str, Any]:
    """A line of TOML, in which text needs no quotes, since a shell would take them off."""
    name, equals, value = assignment.partition("=")
    if name.strip().startswith(("rl.mix.", "rl.believed.")):  # one share would replace them all
        raise DataError(
            "Set every share at once, as in rl.mix={contradictory=0.1, helpful=0.9} or "
            "rl.believed={updates=0.3, private=0.1}."
        )
    for line in (assignment, f"{name}{equals}{json.dumps(value, ensure_ascii=False)}"):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(line)
    raise DataError(f"--set {assignment} is not of the form field=value.")
