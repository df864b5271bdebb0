"""Build a generator and its check from the settings. This module imports torch."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from robust_rag.adapters import store
from robust_rag.adapters.stack import Stack
from robust_rag.check import calibration, short_answers
from robust_rag.check.calibration import Calibration
from robust_rag.check.context import Drafter, Judge, StartCheck
from robust_rag.check.entailment import Verifiers
from robust_rag.encoders.extractor import AnswerExtractor
from robust_rag.encoders.verifier import LazyVerifiers
from robust_rag.errors import AdapterError
from robust_rag.generators import Generator
from robust_rag.generators.local import LocalGenerator, load_model_for
from robust_rag.grft.model import GrftModel
from robust_rag.grft.paper import PaperCheck
from robust_rag.runtime.pretrained import pick_device, pick_dtype
from robust_rag.settings import Settings


def load_local(settings: Settings) -> tuple[LocalGenerator, StartCheck | None, Verifiers | None]:
    stack = Stack(settings.adapters)  # read before the model, so that a bad one fails fast
    checks = settings.method != "plain"
    if checks:
        stack.require_judging(asks_memory=settings.use_memory)
    revision = settings.revision or stack.revision_of(settings.model)
    model = load_model_for(replace(settings, revision=revision))
    if checks and settings.use_memory:
        stack.require_memory(model)
    weights = stack.judging(model, settings.method) if checks else None
    model = stack.tuned(model)
    generator = LocalGenerator(model, stack.edits.loreft if stack.edits else None)

    start_check: StartCheck | None = None
    verifiers = None
    if settings.method == "robust":
        chosen = calibration_for(generator, weights)
        # The extractor's cast takes memory for a moment, so it comes before the model is read in.
        device, dtype = model.network.device, model.dtype
        extractor = load_extractor(settings, chosen, device, dtype, store.reader_revision(weights))
        start_check = Judge(chosen, extractor, drafter_for(weights))
        verifiers = load_verifiers(settings.verifier, device, dtype)
    elif checks:
        start_check = partial(PaperCheck, GrftModel(store.require_grft(model, weights)))
    if isinstance(settings.model, str | os.PathLike):
        model.shrink()
    return generator, start_check, verifiers


def load_check(generator: Generator, settings: Settings) -> tuple[StartCheck, Verifiers]:
    """The method "robust" for a model that runs elsewhere."""
    chosen, device = calibration_for(generator, None), pick_device(settings.device)
    extractor = load_extractor(settings, chosen, device, pick_dtype(settings.dtype, device))
    verifiers = load_verifiers(settings.verifier, device, settings.dtype)
    return Judge(chosen, extractor, short_answers.draft), verifiers


def load_verifiers(verifier: str | os.PathLike[str] | None, device: Any, dtype: Any) -> Verifiers:
    """The English one is loaded now, so that no request's time-out pays for it."""
    device = pick_device(device)
    verifiers = LazyVerifiers(verifier, device, pick_dtype(dtype, device))
    verifiers(False)
    return verifiers


def calibration_for(generator: Generator, weights: store.Weights | None) -> Calibration:
    """The weights' own, or else the best general one that the generator allows."""
    return store.own_calibration(weights) or calibration.general().best_for(generator.capabilities)


def drafter_for(weights: store.Weights | None, grft: type[GrftModel] = GrftModel) -> Drafter:
    return grft(weights).draft if isinstance(weights, store.Adapter) else short_answers.draft


def load_extractor(
    settings: Settings,
    chosen: Calibration,
    device: torch.device,
    dtype: torch.dtype,
    revision: str | None = None,
) -> AnswerExtractor:
    """`revision` is that of the calibration's own extractor."""
    if settings.reader:
        extractor = AnswerExtractor(settings.reader, device, dtype)
    else:
        extractor = AnswerExtractor(chosen.reader, device, dtype, revision)
    if len(chosen.private.weights) != extractor.width:
        raise AdapterError(f"The judge was calibrated with another reader, {chosen.reader}.")
    return extractor
