"""The Grft trainer, from questions to a saved adapter."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch

from robust_rag.adapters import store
from robust_rag.errors import DataError
from robust_rag.grft.gate import inputs_of
from robust_rag.journal import digest
from robust_rag.train import calibration, judge
from robust_rag.train.card import model_card
from robust_rag.train.closing import Closing
from robust_rag.train.edit import train_edit
from robust_rag.train.examples import gather
from robust_rag.train.gate_inputs import gate_features
from robust_rag.train.recipe import Recipe
from robust_rag.train.runs import Run, started
from robust_rag.train.samples import Stored, read_samples

log = logging.getLogger(__name__)

_FEW_STEPS = 100
_SCHEDULE = {"seed", "rank", "epochs", "max_steps", "batch_size", "learning_rate", "gate"}
_UNNAMED_INPUTS = inputs_of(["draft-states", "draft"])
"""A checkpoint whose name says nothing of its gate's inputs has these."""
_PAPER_INPUTS = inputs_of(["prompt-state"])


def run(recipe: Recipe, out: Path, *, overwrite: bool = False, work: Path | None = None) -> str:
    """Train, measure and save, going on from any interrupted run. Returns the held-out figures."""
    with started(recipe, out, overwrite=overwrite, work=work, judged=True) as now:
        adapter, with_paper_gate = train(now)
        if recipe.calibrated_on:
            adapter = judge.with_judge(now, adapter)
        figures = Closing(now).of_grft(adapter, with_paper_gate)
        store.save(adapter, model_card(adapter.config, figures), out, overwrite=overwrite)
    return figures


def train(run: Run) -> tuple[store.Adapter, store.Adapter | None]:
    """The weights, and to measure beside them the same edit behind the paper's gate."""
    model, recipe, work, config = run.model, run.recipe, run.work, _config(run)
    training, validation = gather(run)
    stored = read_samples(
        run.generator, training + validation, config.layer, config.positions, work
    )
    features = gate_features(run, stored, config.calibration)
    learn = stored[: len(training)]

    gate = calibration.fit_gate(features[: len(learn)], learn, config.calibration)
    schedule = recipe.model_dump(include=_SCHEDULE)
    if config.calibration != _UNNAMED_INPUTS:
        schedule["gate_inputs"] = recipe.gate_inputs
    checkpoint = work / f"{digest(schedule, [item.path.name for item in learn])}.pt"
    edit, losses = train_edit(model.network, learn, gate, recipe, config.layer, checkpoint)
    log.info(f"Language loss: {fmean(losses[:5]):.2f} at first, {fmean(losses[-20:]):.2f} at last.")
    if len(losses) < _FEW_STEPS:
        log.warning(f"After {len(losses)} steps the edit may never object. Raise epochs.")

    grft = store.blank_grft(config).requires_grad_(False)
    edit.fold_into(grft)
    gate.fold_into(grft.gate)
    if not all(torch.isfinite(weight).all() for weight in grft.parameters()):
        raise DataError("Training diverged. Lower learning_rate, or set dtype to float32.")
    adapter = store.Adapter(config, grft)
    if recipe.gate != "supervised":  # the ablations' gates never see a label
        return adapter, None
    calibration.set_gate_threshold(grft, features[len(learn) :], recipe.false_alarm_rate)
    if config.calibration == _PAPER_INPUTS:
        return adapter, None
    return adapter, _with_paper_gate(run, adapter, stored, len(learn))


def _with_paper_gate(
    run: Run, adapter: store.Adapter, stored: Sequence[Stored], training: int
) -> store.Adapter:
    """Its gate reads the state at the prompt's last token. The first samples are for training."""
    config = adapter.config.model_copy(update={"calibration": _PAPER_INPUTS})
    grft = store.blank_grft(config).requires_grad_(False)
    grft.basis, grft.target = adapter.grft.basis, adapter.grft.target
    features = gate_features(run, stored, _PAPER_INPUTS)
    gate = calibration.fit_gate(features[:training], stored[:training], _PAPER_INPUTS)
    gate.fold_into(grft.gate)
    calibration.set_gate_threshold(grft, features[training:], run.recipe.false_alarm_rate)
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
        calibration=inputs_of(recipe.gate_inputs),
    )
