"""What an evaluation is to measure, checked before anything is loaded."""

from dataclasses import dataclass

from robust_rag.data.record import Split
from robust_rag.data.scenario import Scenario
from robust_rag.errors import InputError
from robust_rag.evaluate.choices import Choice
from robust_rag.evaluate.prompts import PromptName

MAX_TOKENS = 64


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The fields are the options of `robust-rag eval`, whose help says what each means."""

    data: str
    methods: list[Choice]
    scenarios: list[Scenario]
    n: int
    split: Split
    model: str
    revision: str | None
    device: str
    dtype: str
    embedder: str
    prompt: PromptName
    max_tokens: int
    timed: int
    distractors: str
    """Where distracting passages come from, in words."""


def scenarios(text: str | None) -> list[Scenario]:
    """From names with commas between them, in the tables' order; by default, all."""
    names = [name.strip() for name in (text or "").split(",") if name.strip()]
    if unknown := [name for name in names if name not in list(Scenario)]:
        raise InputError(
            f"There is no scenario {unknown[0]!r}. The scenarios are {', '.join(Scenario)}."
        )
    return [scenario for scenario in Scenario if scenario in names or not names]
