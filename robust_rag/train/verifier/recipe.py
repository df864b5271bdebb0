"""What a verifier is trained on, and how."""

import random
import tomllib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Self

from pydantic import BaseModel, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from robust_rag.data.claims import questions, replies
from robust_rag.data.claims.example import Example
from robust_rag.data.claims.written import written
from robust_rag.errors import DataError
from robust_rag.journal import digest

SOURCES: dict[str, Callable[[random.Random], Iterable[Example]]] = {
    **{
        f"written-{name}": partial(written, name)
        for name in ("workplace", "products", "reference", "languages")
    },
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

    train: NonNegativeInt
    calibrate: NonNegativeInt = 0
    """These come first, from documents that training then never sees."""


class VerifierRecipe(BaseModel, frozen=True, extra="forbid"):
    encoder: str
    reranker: str
    data: dict[str, Share]
    rank: PositiveInt = 16
    frozen_layers: NonNegativeInt = 5
    learning_rate: PositiveFloat = 5e-4
    batches_per_step: PositiveInt = 3
    seed: int = 0

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            recipe = cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except (OSError, UnicodeError, tomllib.TOMLDecodeError, ValidationError) as error:
            raise DataError(f"{path} is no recipe for a verifier: {error}") from error
        if unknown := recipe.data.keys() - SOURCES.keys():
            raise DataError(f"{path} names {min(unknown)!r}; the sources are {', '.join(SOURCES)}.")
        return recipe

    def examples(self) -> tuple[list[Example], list[Example]]:
        """Those to train on, and those to calibrate on."""
        training, calibration = [], []
        for name, share in self.data.items():
            rng = random.Random(f"{self.seed} {name}")
            found = sorted(SOURCES[name](rng), key=lambda example: digest(example.group))
            held_out = found[: share.calibrate]
            groups = {example.group for example in held_out}
            rest = [example for example in found if example.group not in groups]
            training += rng.sample(rest, min(share.train, len(rest)))
            calibration += held_out
        return training, calibration
