"""Calibrate the judge: gather its evidence on labelled situations, and fit its heads."""

from dataclasses import replace
from pathlib import Path

from robust_rag.adapters import folder, store
from robust_rag.adapters.weights import save_files
from robust_rag.check.calibration import EVERYTHING, Calibration
from robust_rag.errors import DataError
from robust_rag.revisions import loaded_commit
from robust_rag.train import evidence, fitting
from robust_rag.train.card import model_card
from robust_rag.train.closing import Closing
from robust_rag.train.recipe import Recipe
from robust_rag.train.runs import Run, started


def run(
    recipe: Recipe,
    out: Path,
    *,
    adapter: Path | None = None,
    overwrite: bool = False,
    work: Path | None = None,
) -> str:
    """Calibrate, for the Grft weights in `adapter` or for none. Returns the held-out figures."""
    if not recipe.calibrated_on:
        raise DataError("judge_data is empty, so there is nothing to calibrate on.")
    given = store.load(folder.locate(adapter)) if adapter else None
    with started(recipe, out, overwrite=overwrite, work=work, judged=True) as now:
        weights: store.Weights
        if given:
            given.config.require_base(now.model)
            weights = with_judge(now, given)
        else:
            weights = store.JudgeConfig(
                **now.config("judge").model_dump(),
                judge=calibrate(now),
                reader_revision=loaded_commit(recipe.reader),
            )
        figures = Closing(now).of_judge(weights)
        card = model_card(store.config_of(weights), figures)
        if isinstance(weights, store.Adapter):
            store.save(weights, card, out, overwrite=overwrite)
        else:
            save_files(out, weights, card, overwrite, {})
    return figures


def with_judge(run: Run, adapter: store.Adapter) -> store.Adapter:
    own = run.config("grft").recipe
    fields = ["judge_data", "reader", *(name for name in own if name.startswith("test"))]
    update = {
        "judge": calibrate(run, adapter.config.layer),
        "reader_revision": loaded_commit(run.recipe.reader),
        "recipe": adapter.config.recipe | {name: own[name] for name in fields},
    }
    return replace(adapter, config=adapter.config.model_copy(update=update))


def calibrate(run: Run, layer: int | None = None) -> Calibration:
    """With a layer, gates on its states are fitted too."""
    examples, private = evidence.gather(run, [EVERYTHING], layer)
    blank = Calibration(reader=run.recipe.reader, heads={}, private=private)
    return fitting.fit(examples[EVERYTHING], blank)
