"""What an evaluation is to measure, checked before anything is loaded."""

from dataclasses import dataclass

from robust_rag.data.record import Split
from robust_rag.data.scenario import FIVE, HOSTILE, Scenario
from robust_rag.errors import InputError
from robust_rag.evaluate.choices import Choice
from robust_rag.evaluate.prompts import PromptName

MAX_TOKENS = 64


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The fields are the options of `robust-rag eval`, whose help says what each means."""

    data: str
    methods: list[Choice]
    scenarios: dict[Scenario, int]
    """With the most cases of each."""
    split: Split
    model: str
    on_server: bool
    """Its address and key are kept out of the plan, which goes into the results."""
    revision: str | None
    device: str
    dtype: str
    embedder: str
    prompt: PromptName
    max_tokens: int
    timed: int
    distractors: str
    """Where distracting passages come from, in words."""


def scenarios(text: str | None, n: int) -> dict[Scenario, int]:
    """From text such as "matched,random=20", in the tables' order; by default, all but
    `FIVE`, which repeat cases of the others, and `HOSTILE`."""
    sizes = {}
    for item in filter(None, map(str.strip, (text or "").split(","))):
        name, given, size = item.partition("=")
        if name not in list(Scenario):
            raise InputError(
                f"There is no scenario {name!r}. The scenarios are {', '.join(Scenario)}."
            )
        if given and not (size.isdecimal() and int(size) > 0):
            raise InputError(f"{item!r} does not end in a number of cases from 1.")
        sizes[name] = int(size or n)
    usual = [s for s in Scenario if s not in FIVE + HOSTILE]
    return {s: sizes.get(s, n) for s in Scenario if s in (sizes or usual)}
