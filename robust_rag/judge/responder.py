"""A loaded model with its weights and its judge, ready for calls."""

from typing import Self

from robust_rag.adapters import folder, loreft_store, store, tuned
from robust_rag.adapters.loreft import Loreft
from robust_rag.answer import Answer
from robust_rag.errors import AdapterError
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
        # The adapter is read before the model, so that a bad one fails fast.
        path = None if settings.adapter in (None, "auto") else folder.locate(settings.adapter)
        kind = folder.read_config(path, folder.BaseConfig).kind if path else "grft"
        if kind not in store.KINDS and settings.method != "plain":
            raise AdapterError(
                f"{path} holds {kind} weights, which have no gate. Pass method='plain' with them."
            )
        chosen = store.load_any(path) if path and kind in store.KINDS else None
        edits = loreft_store.load(path) if path and kind == "loreft" else None
        model = load_model(
            settings.model,
            tokenizer=settings.tokenizer,
            device=settings.device,
            dtype=settings.dtype,
            revision=settings.revision,
            model_kwargs=settings.model_kwargs,
            chat_template_kwargs=settings.chat_template_kwargs,
        )
        if edits:
            edits.config.require_base(model)
            return cls(model, None, edits.loreft)
        if path and not chosen:
            return cls(tuned.load(path, model), None)
        if settings.method == "plain":
            return cls(model, None)
        weights = store.for_model(model, chosen) if settings.adapter else None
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
