"""A loaded model with its weights and its judge, ready for calls."""

from typing import Self

from robust_rag.adapters import store
from robust_rag.adapters.loreft import Loreft
from robust_rag.adapters.stack import Stack
from robust_rag.answer import Answer
from robust_rag.judge.call import Call
from robust_rag.judge.inquiry import Judge
from robust_rag.judge.refining import NoticedAnswers
from robust_rag.judge.shared import Shared
from robust_rag.judge.spans import Reader
from robust_rag.judge.writer import Emit, Writer
from robust_rag.model.language_model import LanguageModel
from robust_rag.model.load import load_model
from robust_rag.model.loop import Job
from robust_rag.prompts import Reading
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
        )
        if settings.method == "plain":
            return cls(stack.tuned(model), None, stack.edits.loreft if stack.edits else None)
        weights, model = stack.judging(model), stack.tuned(model)
        if settings.method != "robust":
            return cls(model, Judge(model, store.require_grft(model, weights)))
        adapter, calibration = store.judging(weights)
        reader = Reader(settings.reader or calibration.reader, model.network.device)
        return cls(model, Judge(model, adapter, calibration, reader))

    def call(
        self, reading: Reading, previous: Answer | None = None, shared: Shared | None = None
    ) -> Call:
        # What the unedited model has read or said is of no use under LoReFT, nor the reverse.
        shared = shared if shared and not self.loreft else Shared()
        writer = Writer(self.model, shared, self.loreft)
        return Call(writer, self.judge, self.noticed, reading, previous)

    def job(
        self, reading: Reading, settings: Settings, emit: Emit | None, previous: Answer | None
    ) -> Job[Answer]:
        return Job(self.call(reading, previous).answer(settings, emit), settings.timeout)
