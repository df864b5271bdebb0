"""Fit the general calibrations: one for each level of evidence, on several models together."""

from collections import defaultdict
from pathlib import Path

from robust_rag import disk
from robust_rag.check.calibration import Calibration, General
from robust_rag.errors import DataError
from robust_rag.generators import Capabilities
from robust_rag.train import evidence, fitting
from robust_rag.train.fitting import Example
from robust_rag.train.recipe import Recipe, read_toml
from robust_rag.train.runs import started

LEVELS = (
    Capabilities(prefill=True, logprobs=True),
    Capabilities(logprobs=True),
    Capabilities(sampling=True),
    Capabilities(),
)
"""The richest first. Each is gathered in process, by the very prompts that a server would get."""


def run(recipe_file: Path, out: Path, work: Path) -> None:
    """The file has a `[[models]]` table for each model, with the fields of a `Recipe`."""
    tables = read_toml(recipe_file).get("models")
    if not tables:
        raise DataError(f"{recipe_file} has no [[models]] tables.")
    recipes = [Recipe.read(None, **table) for table in tables]
    if len({recipe.reader for recipe in recipes}) > 1:
        raise DataError(f"The models of {recipe_file} must share one reader.")

    pooled: dict[Capabilities, list[Example]] = defaultdict(list)
    for recipe in recipes:
        with started(recipe, work / "lock", overwrite=True, work=work, judged=True) as now:
            examples, private = evidence.gather(now, LEVELS)
        del now  # before the next model is loaded
        for level in LEVELS:
            pooled[level] += examples[level]

    blank = Calibration(reader=recipes[0].reader, heads={}, private=private, stops_early=True)
    general = General(
        recipe={
            "models": tables,
            "judge_data": sorted({name for recipe in recipes for name in recipe.calibrated_on}),
        },
        calibrations=[
            fitting.fit(pooled[level], blank.model_copy(update={"needs": level}))
            for level in LEVELS
        ],
    )
    with disk.replacing(out.parent) as new:
        (new / out.name).write_text(general.model_dump_json() + "\n", encoding="utf-8")
