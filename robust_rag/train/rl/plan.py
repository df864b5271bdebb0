"""The `[rl]` table of a recipe."""

from collections.abc import Sequence
from copy import copy
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, model_validator

from robust_rag.data.scenario import Scenario

Weight = Annotated[FiniteFloat, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]

_SENTENCE_MIX = {Scenario.CONTRADICTORY: 0.4, Scenario.CORRECT: 0.26}
_SENTENCE_BELIEVED = {"updates": 0.27, "private": 0.07}
_PAPER_MIX = {
    Scenario.CONTRADICTORY: 0.27,
    Scenario.DISTRACTED: 0.04,
    Scenario.MATCHED: 0.04,
    Scenario.HELPFUL: 0.65,
}


def _by_reward(*, sentence: object, paper: object) -> Any:
    """A field whose default depends on the reward."""
    return Field(default_factory=lambda plan: copy(sentence if _in_sentences(plan) else paper))


def _in_sentences(fields: dict[str, Any]) -> bool:
    return fields.get("reward") == "sentence"


def _usual_kl_weight(fields: dict[str, Any]) -> float:
    return 3.0 if _in_sentences(fields) and fields.get("weights") == "lora" else 0.0


class Plan(BaseModel, frozen=True, extra="forbid"):
    """PK is a reply without the context, CK one with it, and RPK a PK reply scored with it."""

    method: Literal["knowledgeable-r1", "grpo"] = "knowledgeable-r1"
    """GRPO spends the PK rollouts on CK too, and has the local advantage alone."""
    reward: Literal["sentence", "exact-match", "multi-hop"] = "sentence"
    """The last two are the paper's. They bring its defaults, under which a model learns to reply
    in a few words and to overrule facts that are newer than itself."""
    mix: dict[Scenario, Weight] = _by_reward(sentence=_SENTENCE_MIX, paper=_PAPER_MIX)
    """How often each scenario is drawn from the recipe's data."""
    believed: dict[str, Weight] = _by_reward(sentence=_SENTENCE_BELIEVED, paper={})
    """How often each of these data sets is drawn, on the same scale as `mix`.

    Their passages are never made false, so they reward the model for keeping their facts.
    """
    instructed: Share = _by_reward(sentence=0.1, paper=0.7)
    """The share of prompts with context that ask for a few words. Users' own seldom do."""

    steps: int = Field(default=100, ge=1)
    questions: int = Field(default=4, ge=1)
    """In a step, over all processes."""
    pk_rollouts: int = Field(default=6, ge=2)
    ck_rollouts: int = Field(default=6, ge=2)
    """Each is scored against the others, so one is too few."""
    max_tokens: PositiveInt = _by_reward(sentence=28, paper=12)
    temperature: FiniteFloat = Field(default=1.0, gt=0)

    pk_weight: Weight = 1.0
    ck_weight: Weight = 1.0
    rpk_weight: Weight = 1.0
    """The three λ."""
    beta: Share | None = None
    """Scales RPK's negative advantages. By default it adapts at each step."""
    global_advantage: bool = True
    """Whether CK is also ranked against RPK."""
    clip: float = Field(default=0.2, gt=0, lt=1)
    """ε."""
    updates: int = Field(default=1, ge=1)
    """On each step's rollouts. The first is never clipped."""
    learning_rate: FiniteFloat = Field(default=3e-4, gt=0)

    weights: Literal["lora", "full"] = "lora"
    rank: int = Field(default=8, ge=1)
    alpha: int = Field(default=16, ge=1)
    layers: int | None = Field(default=None, ge=1)
    """How many of the top layers get LoRA; by default, half."""
    kl_weight: Weight = Field(default_factory=_usual_kl_weight)
    """Holds the model to the untuned one under true context, and nowhere else."""
    extrapolation: FiniteFloat = Field(default=1.0, gt=0)
    """The trained LoRA is multiplied by this, since a short run stops early in its direction."""

    checkpoint_every: int = Field(default=5, ge=1)
    trackers: list[str] = []
    """Names for accelerate's `log_with`."""

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not any(self.mix.values()):
            raise ValueError("mix needs a scenario with a share above 0")
        if not self.ck_weight and (self.method == "grpo" or not self.pk_weight + self.rpk_weight):
            raise ValueError("every objective has the weight 0")
        if self.kl_weight and self.weights == "full":
            raise ValueError("kl_weight needs the untuned model, which weights=full does not keep")
        if self.extrapolation != 1 and self.weights == "full":
            raise ValueError("extrapolation multiplies a LoRA, and weights=full has none")
        return self

    def for_own_reward(self) -> "Plan":
        """A caller's own reward has the paper's defaults, unless this plan names a reward."""
        return self.model_validate({"reward": "exact-match"} | self.model_dump(exclude_unset=True))

    def for_data(self, data: Sequence[str]) -> "Plan":
        """A set that the caller gives as training data is believed only if this plan says so."""
        if "believed" in self.model_fields_set:
            return self
        believed = {name: share for name, share in self.believed.items() if name not in data}
        return self.model_copy(update={"believed": believed})

    @property
    def believed_data(self) -> list[str]:
        return [name for name, share in sorted(self.believed.items()) if share]

    @property
    def in_sentences(self) -> bool:
        """Whether the model is to go on replying in its own style, and not in a few words."""
        return _in_sentences(vars(self))

    @property
    def rollouts(self) -> tuple[int, int]:
        """PK's and CK's, for one question."""
        if self.method == "grpo":
            return 0, self.pk_rollouts + self.ck_rollouts
        return self.pk_rollouts, self.ck_rollouts
