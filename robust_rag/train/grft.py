"""The Grft trainer, from questions to a saved adapter."""

import logging
from pathlib import Path
from statistics import fmean

import torch

from robust_rag.adapters import store
from robust_rag.errors import DataError
from robust_rag.grft import drafting
from robust_rag.journal import digest
from robust_rag.train import calibration, judge
from robust_rag.train.card import model_card
from robust_rag.train.closing import Closing
from robust_rag.train.edit import train_edit
from robust_rag.train.examples import gather
from robust_rag.train.recipe import Recipe
from robust_rag.train.runs import Run, started
from robust_rag.train.samples import read_samples

log = logging.getLogger(__name__)

_FEW_STEPS = 100
_SCHEDULE = {"seed", "rank", "epochs", "max_steps", "batch_size", "learning_rate", "gate"}


def run(recipe: Recipe, out: Path, *, overwrite: bool = False, work: Path | None = None) -> str:
    """Train, measure and save, going on from any interrupted run. Returns the held-out figures."""
    with started(recipe, out, overwrite=overwrite, work=work, judged=True) as now:
        adapter = train(now)
        if recipe.calibrated_on:
            adapter = judge.with_judge(now, adapter)
        figures = Closing(now).of_grft(adapter)
        store.save(adapter, model_card(adapter.config, figures), out, overwrite=overwrite)
    return figures


def train(run: Run) -> store.Adapter:
    model, recipe, work, config = run.model, run.recipe, run.work, _config(run)
    training, validation = gather(run)
    stored = read_samples(
        run.generator, training + validation, config.layer, config.positions, work
    )
    learn, check = stored[: len(training)], stored[len(training) :]

    gate = calibration.fit_gate(learn)
    schedule = recipe.model_dump(include=_SCHEDULE)
    checkpoint = work / f"{digest(schedule, [item.path.name for item in learn])}.pt"
    edit, losses = train_edit(model.network, learn, gate, recipe, config.layer, checkpoint)
    log.info(f"Language loss: {fmean(losses[:5]):.2f} at first, {fmean(losses[-20:]):.2f} at last.")
    if len(losses) < _FEW_STEPS:
        log.warning(f"After {len(losses)} steps the edit may never object. Raise epochs.")

    grft = store.blank_grft(config).requires_grad_(False)
    edit.fold_into(grft)
    gate.fold_into(grft.gate)
    if recipe.gate == "supervised":  # the ablations' gates never see a label
        calibration.set_gate_threshold(grft, check, recipe.false_alarm_rate)
    if not all(torch.isfinite(weight).all() for weight in grft.parameters()):
        raise DataError("Training diverged. Lower learning_rate, or set dtype to float32.")
    return store.Adapter(config, grft)


def _config(run: Run) -> store.AdapterConfig:
    model, recipe = run.model, run.recipe
    depth, width = model.network.depth, model.network.width
    layer = (depth - 1) * 3 // 5 if recipe.layer is None else recipe.layer
    if layer >= depth - 1:
        raise DataError(f"layer is {layer}; in {model.name} the edit can follow 0 to {depth - 2}.")
    model.network.require_skippable(layer + 1)
    if recipe.rank > width:
        raise DataError(f"rank is {recipe.rank}, above the width of {model.name}, {width}.")
    return store.AdapterConfig(
        **run.config("grft").model_dump(),
        layer=layer,
        rank=recipe.rank,
        positions=recipe.positions,
        calibration=store.GateInputs(
            state_features=list(drafting.STATES),
            scalar_features=list(drafting.SCALARS),
        ),
    )
