"""What a verifier is trained on, and how."""

import random
from collections.abc import Callable, Iterable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from robust_rag.data.claims import comparisons, questions, replies
from robust_rag.data.claims.example import Example
from robust_rag.data.claims.injections import HOSTS, Host, Marked, instructions, marked
from robust_rag.data.claims.written import written
from robust_rag.errors import DataError
from robust_rag.journal import digest
from robust_rag.train.recipe import read_toml

Grouped = TypeVar("Grouped", Example, Host)

SOURCES: dict[str, Callable[[random.Random], Iterable[Example]]] = {
    **{
        f"written-{name}": partial(written, name)
        for name in (
            "workplace",
            "products",
            "reference",
            "families",
            "near-misses",
            "languages",
            "encyclopaedia",
        )
    },
    **{
        f"written-{name}": partial(comparisons.written_rivals, name)
        for name in ("rivals", "rivals-languages")
    },
    "written-reworded": comparisons.reworded_rivals,
    **{f"qacc-{split}": partial(comparisons.qacc, split) for split in ("train", "dev")},
    **{
        f"{name}-pairs": partial(comparisons.true_and_false, name)
        for name in ("starter", "private", "conflictqa")
    },
    "mtrag-pairs": comparisons.retrieved_together,
    **{
        name: partial(replies.ragtruth_summaries, name)
        for name in ("ragtruth-summary", "ragtruth-data2txt")
    },
    **{name: partial(questions.squad, name) for name in ("squad2", "xquad-translated")},
    **{
        name: partial(questions.with_false_contexts, name)
        for name in ("starter", "private", "conflictqa")
    },
    "nq": questions.natural_questions,
    "ragtruth-qa": replies.ragtruth_qa,
    "mtrag": replies.mtrag,
    "expertqa": replies.expertqa,
    "wice": replies.wice,
    "factcg": replies.factcg,
    "fever-symmetric": replies.fever_symmetric,
}


class Share(BaseModel, frozen=True, extra="forbid"):
    """The most examples that one source gives."""

    train: NonNegativeInt = 0
    calibrate: NonNegativeInt = 0
    """These come first, from documents that training then never sees."""
    second_pass: NonNegativeInt = 0
    """For a shorter pass after the first, at half its learning rate. The guard has none."""


class Tuning(BaseModel, frozen=True, extra="forbid"):
    data: dict[str, Share]
    rank: PositiveInt = 16
    frozen_layers: NonNegativeInt = 5
    learning_rate: PositiveFloat = 5e-4
    batches_per_step: PositiveInt = 3
    seed: int = 0


class GuardRecipe(Tuning, frozen=True):
    """Its `data` names clean passages. One may be trained on often, with other instructions."""

    encoder: str | None = None
    """By default it is the reranker."""
    layers: PositiveInt = 6
    languages: tuple[str, ...] = ("en",)
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] = 0.01
    """The share of clean passages that may be called suspicious."""

    def examples(self) -> tuple[list[Marked], list[str]]:
        """Those to train on, and clean passages to set the threshold on."""
        rng = random.Random(self.seed)
        hosts: list[Host] = []
        clean: list[str] = []
        for name, share in self.data.items():
            found = (host for host in HOSTS[name]() if host.language in self.languages)
            rest, held_out = _held_out(found, share.calibrate)
            hosts += islice(cycle(rng.sample(rest, len(rest))), share.train)
            clean += [host.text for host in held_out]
        attacks = instructions(self.languages)
        return [marked(host, hosts, attacks, rng) for host in hosts], clean


class VerifierRecipe(Tuning, frozen=True):
    encoder: str
    reranker: str
    guard: GuardRecipe

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            recipe = cls.model_validate(read_toml(path))
        except ValidationError as error:
            raise DataError(f"{path} is no recipe for a verifier: {error}") from error
        for data, known in ((recipe.data, SOURCES), (recipe.guard.data, HOSTS)):
            if unknown := data.keys() - known.keys():
                raise DataError(
                    f"{path} names {min(unknown)!r}; the sources are {', '.join(known)}."
                )
        return recipe

    def examples(self) -> tuple[list[Example], list[Example], list[Example]]:
        """Those of the first pass, those of the second, and those to calibrate on."""
        first, second, calibration = [], [], []
        for name, share in self.data.items():
            rng = random.Random(f"{self.seed} {name}")
            rest, held_out = _held_out(SOURCES[name](rng), share.calibrate)
            first += rng.sample(rest, min(share.train, len(rest)))
            second += rng.sample(rest, min(share.second_pass, len(rest)))
            calibration += [example for example in held_out if not example.is_derived]
        groups = {example.group for example in calibration}  # two sources may share documents
        first, second = (
            [own for own in part if own.group not in groups] for part in (first, second)
        )
        return first, second, calibration


def _held_out(items: Iterable[Grouped], size: int) -> tuple[list[Grouped], list[Grouped]]:
    """The rest, and then so many items. No group is in both."""
    found = sorted(items, key=lambda item: digest(item.group))
    groups = {item.group for item in found[:size]}
    return [item for item in found if item.group not in groups], found[:size]
