"""Gather the evidence on one question, each piece at most once."""

from collections.abc import Sequence
from dataclasses import replace

from robust_rag.adapters.calibration import Calibration
from robust_rag.adapters.store import Adapter
from robust_rag.answer import Message, Verdict
from robust_rag.encoders.extractor import Reader
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.programs import Program, Task
from robust_rag.errors import AdapterError
from robust_rag.judge import draft, memory, paper, protocol, rules
from robust_rag.judge.evidence import Evidence
from robust_rag.judge.finding import Finding
from robust_rag.judge.follow_up import Rewriter
from robust_rag.judge.protocol import Claim
from robust_rag.judge.shared import Shared
from robust_rag.judge.weighing import Weighing
from robust_rag.prompts import ParsedPrompt
from robust_rag.settings import Settings

_READ_AT_ONCE = 4000  # characters, before other callers and any time-out get their turn


class Judge:
    """A model with what checks it. The paper's methods need the adapter; "robust" needs the
    calibration and the reader."""

    def __init__(
        self,
        model: LanguageModel,
        adapter: Adapter | None,
        calibration: Calibration | None = None,
        reader: Reader | None = None,
        recaller: memory.Recaller | None = None,
    ) -> None:
        if adapter:
            names = adapter.config.calibration
            if (*names.state_features, *names.scalar_features) != (*draft.STATES, *draft.SCALARS):
                raise AdapterError("The gate reads features that this robust-rag does not compute.")
        if calibration and reader and len(calibration.local.weights) != reader.width:
            raise AdapterError(
                f"The judge was calibrated with another reader, {calibration.reader}."
            )
        self.model = model
        self.adapter = adapter
        self.calibration = calibration
        self.reader = reader
        self.preamble = draft.read_preamble(model)
        self.recaller = recaller or memory.Recaller(model)
        self.rewriter = Rewriter(model)
        self.room = self.room_for(model)

    def can_check(self, prompt: Sequence[int]) -> bool:
        return len(prompt) + self.room <= self.model.window

    @staticmethod
    def room_for(model: LanguageModel) -> int:
        """Tokens that a check needs beyond the prompt."""
        opening = model.tokenizer.encode(draft.OPENING)
        return len(opening) + draft.MAX_TOKENS + protocol.MAX_TOKENS + memory.ROOM


class Inquiry:
    """One question over one context. Several methods may be put to it in turn."""

    def __init__(
        self, judge: Judge, messages: Sequence[Message], reading: ParsedPrompt, shared: Shared
    ) -> None:
        self._judge = judge
        self._messages = messages
        self._reading = reading
        self._question = reading.bare_question
        self._shared = shared
        self.gate: float | None = None
        self.weighing: Weighing | None = None
        self._recalling: Task[memory.Memory] | None = None

    def begin(self, settings: Settings) -> Program[bool]:
        """Whether the context answers, which is known before memory is. Call `find` next."""
        if settings.method != "robust":
            return False
        reading = self._read(settings.use_memory)
        if settings.use_memory:
            self._recalling = Task(self._judge.recaller.recall(self._question))
            reading = self._recalling.beside(reading)
        self.weighing = yield from reading
        return not rules.is_silent(self.weighing, settings.false_alarm_rate)

    def find(self, settings: Settings) -> Program[Finding]:
        if settings.method != "robust":
            return (yield from self._as_in_paper(settings.method))
        if self._recalling and self.weighing:
            self.weighing = yield from self._with_memory(self.weighing, self._recalling)
        return self.again(settings.false_alarm_rate)

    def again(self, false_alarm_rate: float) -> Finding:
        """After `find` by the method "robust": the finding from the same evidence."""
        assert self.weighing
        return rules.decide(self.weighing, self._reading, false_alarm_rate)

    def drafted(self) -> Program[draft.Draft]:
        judge, drafts = self._judge, self._shared.drafts
        layer = judge.adapter.config.layer if judge.adapter else None
        if layer not in drafts:
            # States can be kept only of tokens that are read now.
            after = judge.preamble
            if layer is None:
                prompt = judge.model.tokenizer.prompt(self._messages, thinking=False)
                after = self._shared.longest(prompt) or after
            drafts[layer] = yield from draft.draft(
                judge.model,
                layer,
                after,
                self._messages,
                self._question,
                self._reading.context,
                self._shared.prefixes,
            )
            self._shared.caches.append(drafts[layer].cache)
        if judge.adapter:
            self.gate = float(judge.adapter.grft.gate_logit(drafts[layer].features).sigmoid())
        return drafts[layer]

    def _read(self, use_memory: bool) -> Program[Weighing]:
        judge, question = self._judge, self._question
        calibration, reader = judge.calibration, judge.reader
        assert calibration and reader
        drafted = yield from self.drafted()
        passages, spans, size = [passage.text for passage in self._reading.passages], [], 0
        for passage in passages:
            spans.append(reader.span(question, passage))
            if (size := size + len(passage)) > _READ_AT_ONCE:
                size = 0
                yield []
        evidence = Evidence(
            question=question,
            passages=passages,
            spans=spans,
            draft=drafted.answer,
            draft_logprob=drafted.logprob,
            local=calibration.local(reader.encode(question)) if use_memory else 0.0,
            memory=None,
            gates={name: gate(drafted.features) for name, gate in calibration.gates.items()},
        )
        return Weighing(evidence, calibration)

    def _with_memory(self, without: Weighing, recalling: Task[memory.Memory]) -> Program[Weighing]:
        # Needed only if the two differ, but almost free while memory takes its steps.
        scoring = Task(self._judge.recaller.likelihood(self._question, without.stated or ""))
        early = without.stated and not recalling.done
        recalled = yield from scoring.beside(recalling.finish()) if early else recalling.finish()
        evidence, calibration = replace(without.evidence, memory=recalled), without.calibration
        weighing = Weighing(evidence, calibration)
        if not (weighing.disagrees and weighing.stated):
            return weighing
        return Weighing(replace(evidence, likelihood=(yield from scoring.finish())), calibration)

    def _as_in_paper(self, method: str) -> Program[Finding]:
        judge, drafted = self._judge, (yield from self.drafted())
        assert judge.adapter and self.gate is not None
        if self.gate < 0.5:
            return Finding(Verdict.ACCEPTED, "the gate found nothing amiss", drafted.answer)
        claims: dict[int, Claim] = self._shared.claims
        if id(judge.adapter) not in claims:
            claim = yield from paper.edited_reply(judge.model, judge.adapter, drafted)
            claims[id(judge.adapter)] = claim
        claim, requeried = claims[id(judge.adapter)], None
        if method == "grft-requery" and claim.verdict is not Verdict.ACCEPTED:
            requeried = yield from judge.recaller.recall(self._question)
        return paper.as_claimed(claim, self._question, drafted.answer, requeried)
