"""A loaded model with its weights and its judge, ready for calls."""

import os
from collections.abc import Callable
from functools import partial
from typing import Self

from robust_rag.adapters import store
from robust_rag.adapters.loreft import Loreft
from robust_rag.adapters.stack import Stack
from robust_rag.answer import Answer
from robust_rag.encoders.extractor import Reader
from robust_rag.engine.job import Job
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.load import load_model
from robust_rag.engine.prefixes import Prefixes
from robust_rag.judge.acting import Step
from robust_rag.judge.call import Call
from robust_rag.judge.inquiry import Judge
from robust_rag.judge.refining import NoticedAnswers
from robust_rag.judge.shared import Shared
from robust_rag.judge.writer import Emit, Writer
from robust_rag.prompts import ParsedPrompt
from robust_rag.settings import Settings


class Responder:
    """It has a judge unless the method is "plain"."""

    def __init__(
        self, model: LanguageModel, judge: Judge | None, loreft: Loreft | None = None
    ) -> None:
        self.model = model
        self.judge = judge
        self.loreft = loreft
        self.noticed = NoticedAnswers()
        self._prefixes = Prefixes(model.network.bytes_per_token)

    @classmethod
    def load(cls, settings: Settings) -> Self:
        stack = Stack(settings.adapters)  # read before the model, so that a bad one fails fast
        if settings.method != "plain":
            stack.require_judging()
        model = load_model(
            settings.model,
            tokenizer=settings.tokenizer,
            device=settings.device,
            dtype=settings.dtype,
            revision=settings.revision,
            model_kwargs=settings.model_kwargs,
            chat_template_kwargs=settings.chat_template_kwargs,
            frozen=False,
        )
        weights = None if settings.method == "plain" else stack.judging(model)
        model = stack.tuned(model)
        # The reader's cast takes memory for a moment, so it comes before the model is read in.
        make_judge = _judge(settings, model, weights)
        if isinstance(settings.model, str | os.PathLike):
            model.shrink()
        return cls(model, make_judge(), stack.edits.loreft if stack.edits else None)

    def call(
        self, reading: ParsedPrompt, previous: Answer | None = None, shared: Shared | None = None
    ) -> Call:
        return Call(self._writer(shared), self.judge, self.noticed, reading, previous)

    def job(
        self, reading: ParsedPrompt, settings: Settings, emit: Emit | None, previous: Answer | None
    ) -> Job[Answer]:
        shared = Shared(prefixes=self._prefixes, alone=True)
        program = self.call(reading, previous, shared).answer(settings, emit)
        if reading.toolbox:
            writer = self._writer(Shared(prefixes=self._prefixes))
            program = Step(writer, reading.toolbox).or_else(program, settings)
        return Job(program, settings.timeout)

    def _writer(self, shared: Shared | None) -> Writer:
        # What the unedited model has read or said is of no use under LoReFT, nor the reverse.
        return Writer(self.model, shared if shared and not self.loreft else Shared(), self.loreft)


def _judge(
    settings: Settings, model: LanguageModel, weights: store.Weights | None
) -> Callable[[], Judge | None]:
    """Loads what the judge needs, and leaves for later what runs the model."""
    if settings.method == "plain":
        return lambda: None
    if settings.method != "robust":
        return partial(Judge, model, store.require_grft(model, weights))
    adapter, calibration = store.judging(weights)
    reader = Reader(settings.reader or calibration.reader, model)
    return partial(Judge, model, adapter, calibration, reader)
