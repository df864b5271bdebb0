"""The samples that a recipe trains and calibrates on, the same for every trainer."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from robust_rag.check.context import CHECK_TOKENS
from robust_rag.data.cases import CaseBuilder
from robust_rag.data.record import Record
from robust_rag.data.scenario import Scenario
from robust_rag.data.selection import select, usable
from robust_rag.errors import DataError
from robust_rag.train.runs import Run
from robust_rag.train.samples import Sample, make_samples

log = logging.getLogger(__name__)

_FEWEST = 8  # known questions, unknown questions and validation questions


def gather(run: Run) -> tuple[list[Sample], list[Sample]]:
    """Training samples, and validation samples with true contexts."""
    training, validation = _samples(run)
    known, unknown = questions(training, Scenario.MATCHED), questions(training, Scenario.HELPFUL)
    log.info(
        f"{len(training)} samples from {len(known)} known and {len(unknown)} unknown questions; "
        f"{len(validation)} true contexts for validation."
    )
    if min(len(known), len(unknown), len(validation)) < _FEWEST:
        raise DataError(
            f"Too few questions: {run.model.name} knows {len(known)} training questions, does not "
            f"know {len(unknown)}, and {len(validation)} are for validation; each needs "
            f"{_FEWEST}. Add questions, for instance with `--data starter` beside your own."
        )
    return training, validation


def questions(samples: Sequence[Sample], scenario: Scenario) -> list[Record]:
    return [sample.case.record for sample in samples if sample.case.scenario is scenario]


def _samples(run: Run) -> tuple[list[Sample], list[Sample]]:
    model, generator, recipe = run.model, run.generator, run.recipe
    training: list[Sample] = []
    validation: list[Sample] = []
    for records in (run.records[name] for name in recipe.data):
        if skipped := sum(not usable(record) for record in records):
            log.info(
                f"{records[0].source}: leaving out {skipped} of {len(records)} questions, whose "
                "answer is missing from the context or stands in the question."
            )
        known, unknown = recipe.max_known, recipe.max_unknown
        learn = select(generator, records, "train", max_known=known, max_unknown=unknown)
        check = select(
            generator, records, "validation", max_known=known // 2, max_unknown=unknown // 2
        )
        builder = CaseBuilder(learn.pool, run.encoder, recipe.seed, run.index)
        training += make_samples(learn, builder, recipe.false_contexts, recipe.seed)
        validation += (
            replace(sample, target=None)
            for sample in make_samples(check, builder, 1, recipe.seed)
            if sample.case.scenario.true_context
        )
    room = model.window - CHECK_TOKENS
    learn_fit, check_fit = (
        [s for s in samples if len(model.tokenizer.prompt(s.messages)) <= room]
        for samples in (training, validation)
    )
    if skipped := len(training) + len(validation) - len(learn_fit) - len(check_fit):
        log.info(f"Leaving out {skipped} samples that are too long for the model's window.")
    return learn_fit, check_fit
