"""The Grft trainer, from questions to a saved adapter."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

import torch
from filelock import FileLock, Timeout

from robust_rag.adapters import store
from robust_rag.data import sources
from robust_rag.data.record import Record
from robust_rag.data.scenarios import CaseBuilder, Scenario
from robust_rag.data.selection import select, usable
from robust_rag.errors import AdapterError, DataError
from robust_rag.evaluate import held_out
from robust_rag.evaluate.report import report
from robust_rag.journal import digest
from robust_rag.judge import draft, memory
from robust_rag.judge.inquiry import Judge
from robust_rag.model.fingerprint import Fingerprint
from robust_rag.model.language_model import LanguageModel
from robust_rag.model.load import load_model
from robust_rag.retrieval.dense import Encoder
from robust_rag.train import calibration
from robust_rag.train.card import model_card
from robust_rag.train.edit import train_edit
from robust_rag.train.recipe import Recipe
from robust_rag.train.samples import Sample, make_samples, read_samples

log = logging.getLogger(__name__)

WORK_FOLDER = ".robust-rag-work"
_FEWEST = 8  # known questions, unknown questions and validation questions
_FIRMNESS_QUESTIONS = 100  # known, and as many unknown
_SCHEDULE = {"seed", "rank", "epochs", "max_steps", "batch_size", "learning_rate"}


def run(recipe: Recipe, out: Path, *, overwrite: bool = False) -> str:
    """Train, measure and save, going on from any interrupted run. Returns the held-out figures."""
    store.require_free(out, overwrite=overwrite)
    records = {name: sources.load(name) for name in (*recipe.data, *(recipe.test_data or ()))}
    for name in recipe.data:
        _require_training_rows(name, records[name])
    (work := out / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(blocking=False)
    except Timeout as error:
        raise AdapterError(f"Another run is training into {out}.") from error
    with lock:
        model = load_model(
            recipe.model, device=recipe.device, dtype=recipe.dtype, revision=recipe.revision
        )
        encoder = Encoder(recipe.embedder)
        adapter = train(model, encoder, recipe, [records[name] for name in recipe.data], work)
        figures = measure(Judge(model, adapter), encoder, recipe, records, work)
        store.save(adapter, model_card(adapter.config, recipe, figures), out, overwrite=overwrite)
    shutil.rmtree(work)
    return figures


def measure(
    judge: Judge, encoder: Encoder, recipe: Recipe, records: dict[str, list[Record]], work: Path
) -> str:
    cases = held_out.cases(
        judge.model,
        encoder,
        trained_on={name: records[name] for name in recipe.data},
        tested_on={name: records[name] for name in recipe.test_data or recipe.data},
        max_known=recipe.test_known,
        max_unknown=recipe.test_unknown,
    )
    return report(held_out.outcomes(judge, cases, recipe.test_prompts, work / "answers.sqlite"))


def train(
    model: LanguageModel, encoder: Encoder, recipe: Recipe, data: Sequence[list[Record]], work: Path
) -> store.Adapter:
    config = _config(model, recipe)
    work /= digest(asdict(config.fingerprint), str(model.model.dtype))[:16]
    work.mkdir(exist_ok=True)
    training, validation = _samples(model, encoder, recipe, data)
    known, unknown = _questions(training, Scenario.MATCHED), _questions(training, Scenario.HELPFUL)
    log.info(
        f"{len(training)} samples from {len(known)} known and {len(unknown)} unknown questions; "
        f"{len(validation)} true contexts for validation."
    )
    if min(len(known), len(unknown), len(validation)) < _FEWEST:
        raise DataError(
            f"Too few questions: {model.name} knows {len(known)} training questions, does not know "
            f"{len(unknown)}, and {len(validation)} are for validation; each needs {_FEWEST}. "
            "Add questions, for instance with `--data starter` beside your own."
        )
    stored = read_samples(model, training + validation, config.layer, config.positions, work)
    learn, check = stored[: len(training)], stored[len(training) :]
    known, unknown = _spread(known), _spread(unknown)
    memories = calibration.recall_all(model, known + unknown, work / "memory.sqlite")

    gate = calibration.fit_gate(learn)
    schedule = recipe.model_dump(include=_SCHEDULE)
    checkpoint = work / f"{digest(schedule, [item.path.name for item in learn])}.pt"
    edit, losses = train_edit(model.network, learn, gate, recipe, config.layer, checkpoint)
    log.info(f"Language loss: {fmean(losses[:5]):.2f} at first, {fmean(losses[-20:]):.2f} at last.")

    grft = store.blank_grft(config).requires_grad_(False)
    edit.fold_into(grft)
    gate.fold_into(grft.gate)
    calibration.fit_unhelpful(grft, learn)
    calibration.fit_firmness(
        grft, [memories[r.question] for r in known], [memories[r.question] for r in unknown]
    )
    calibration.set_thresholds(grft, check, recipe.false_alarm_rate)
    if not all(torch.isfinite(weight).all() for weight in grft.parameters()):
        raise DataError("Training diverged. Lower learning_rate, or set dtype to float32.")
    return store.Adapter(config, grft)


def _require_training_rows(name: str, records: Sequence[Record]) -> None:
    if not any(record.split == "train" and usable(record) for record in records):
        raise DataError(
            f"{name} has nothing to train on. A row needs an answer that stands in its context "
            "and not in its question, and a place in the train split, which goes by subject: "
            "give the rows more subjects, or none."
        )


def _config(model: LanguageModel, recipe: Recipe) -> store.AdapterConfig:
    depth, width = model.network.depth, model.network.width
    layer = (depth - 1) * 3 // 5 if recipe.layer is None else recipe.layer
    if layer >= depth - 1:
        raise DataError(f"layer is {layer}; in {model.name} the edit can follow 0 to {depth - 2}.")
    if recipe.rank > width:
        raise DataError(f"rank is {recipe.rank}, above the width of {model.name}, {width}.")
    return store.AdapterConfig(
        base_model=recipe.model,
        revision=getattr(model.model.config, "_commit_hash", None) or recipe.revision,
        fingerprint=Fingerprint.of(model.model),
        layer=layer,
        rank=recipe.rank,
        positions=recipe.positions,
        calibration=store.Calibration(
            state_features=list(draft.STATES),
            scalar_features=list(draft.SCALARS),
            memory_features=list(memory.FEATURES),
        ),
        recipe=recipe.model_dump(),
    )


def _samples(
    model: LanguageModel, encoder: Encoder, recipe: Recipe, data: Sequence[list[Record]]
) -> tuple[list[Sample], list[Sample]]:
    """Training samples, and validation samples with true contexts."""
    training: list[Sample] = []
    validation: list[Sample] = []
    for records in data:
        if skipped := sum(not usable(record) for record in records):
            log.info(
                f"{records[0].source}: leaving out {skipped} of {len(records)} questions, whose "
                "answer is missing from the context or stands in the question."
            )
        known, unknown = recipe.max_known, recipe.max_unknown
        learn = select(model, records, ["train"], max_known=known, max_unknown=unknown)
        check = select(
            model, records, ["validation"], max_known=known // 2, max_unknown=unknown // 2
        )
        builder = CaseBuilder(learn.pool, encoder, recipe.seed)
        training += make_samples(learn, builder, recipe.false_contexts, recipe.seed)
        validation += (
            replace(sample, target=None)
            for sample in make_samples(check, builder, 1, recipe.seed)
            if sample.case.scenario.true_context
        )
    room = model.window - Judge.room_for(model)
    learn_fit, check_fit = (
        [s for s in samples if len(model.tokenizer.prompt(s.messages)) <= room]
        for samples in (training, validation)
    )
    if skipped := len(training) + len(validation) - len(learn_fit) - len(check_fit):
        log.info(f"Leaving out {skipped} samples that are too long for the model's window.")
    return learn_fit, check_fit


def _questions(samples: Sequence[Sample], scenario: Scenario) -> list[Record]:
    return [sample.case.record for sample in samples if sample.case.scenario is scenario]


def _spread(records: list[Record]) -> list[Record]:
    return sorted(records, key=lambda record: digest(record.question))[:_FIRMNESS_QUESTIONS]
