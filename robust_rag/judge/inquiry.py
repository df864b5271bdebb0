"""Gather the evidence on one question, each piece at most once and only if it is needed."""

from collections.abc import Sequence

from robust_rag.adapters.store import Adapter
from robust_rag.answer import Message, Verdict
from robust_rag.errors import AdapterError
from robust_rag.judge import draft, memory, protocol, rules
from robust_rag.judge.protocol import Claim
from robust_rag.judge.rules import Finding
from robust_rag.judge.shared import Shared
from robust_rag.model.language_model import LanguageModel
from robust_rag.model.loop import Program


class Judge:
    """A model with its Grft weights."""

    def __init__(
        self, model: LanguageModel, adapter: Adapter, recaller: memory.Recaller | None = None
    ) -> None:
        names = adapter.config.calibration
        stored = (*names.state_features, *names.scalar_features, *names.memory_features)
        if stored != (*draft.STATES, *draft.SCALARS, *memory.FEATURES):
            raise AdapterError("The adapter reads features that this robust-rag does not compute.")
        self.model = model
        self.config = adapter.config
        self.grft = adapter.grft
        self.preamble = draft.read_preamble(model)
        self.recaller = recaller or memory.Recaller(model)
        self.room = self.room_for(model)

    def can_check(self, prompt: Sequence[int]) -> bool:
        return len(prompt) + self.room <= self.model.window

    def first_edited(self, drafted: draft.Draft) -> int:
        return max(len(drafted.tokens) - self.config.positions, 0)

    @staticmethod
    def room_for(model: LanguageModel) -> int:
        """Tokens that a check needs beyond the prompt."""
        opening = model.tokenizer.encode(draft.OPENING)
        return len(opening) + draft.MAX_TOKENS + protocol.MAX_TOKENS + memory.ROOM


class Inquiry:
    """One question over one context. Several methods may be put to it in turn."""

    def __init__(
        self, judge: Judge, messages: Sequence[Message], question: str, context: str, shared: Shared
    ) -> None:
        self._judge = judge
        self._messages = messages
        self._question = question
        self._context = context
        self._shared = shared
        self._claim: Claim | None = None

    def find(self, method: str) -> Program[tuple[Finding, float]]:
        """What the method finds, and its gate value."""
        judge, grft = self._judge, self._judge.grft
        drafted = yield from self._draft()
        gate = float(grft.gate_logit(drafted.features).sigmoid())
        if gate < 0.5:
            return rules.gate_shut(drafted.answer), gate
        claim = self._claim = self._claim or (yield from self._edited_reply(drafted))
        if method == "grft" or (method == "grft-requery" and claim.verdict is Verdict.ACCEPTED):
            return rules.as_claimed(claim, self._question, drafted.answer, None), gate
        recalled = yield from judge.recaller.recall(self._question)
        if method == "grft-requery":
            requeried = (recalled.answer or protocol.tidy(recalled.sentence), recalled.sentence)
            return rules.as_claimed(claim, self._question, drafted.answer, requeried), gate
        evidence = rules.Evidence(
            question=self._question,
            context=self._context,
            draft=drafted.answer,
            claim=claim,
            surely_unhelpful=bool(grft.unhelpful(drafted.features) > 0),
            memory_answer=recalled.answer,
            memory_reply=recalled.sentence,
            memory_is_firm=bool(grft.firm(recalled.features) > 0),
        )
        return rules.weigh(evidence), gate

    def _draft(self) -> Program[draft.Draft]:
        judge, layer, drafts = self._judge, self._judge.config.layer, self._shared.drafts
        if layer not in drafts:
            drafts[layer] = yield from draft.draft(
                judge.model, layer, judge.preamble, self._messages, self._question, self._context
            )
            self._shared.caches.append(drafts[layer].cache)
        return drafts[layer]

    def _edited_reply(self, drafted: draft.Draft) -> Program[Claim]:
        config = self._judge.config
        first = self._judge.first_edited(drafted)
        row = self._judge.model.row(
            drafted.tokens,
            protocol.MAX_TOKENS,
            after=drafted.cache.fork(first),
            hooks={config.layer: self._judge.grft.hook(first)},
            stop=["\n"],
        )
        yield [row]
        return protocol.parse(row.text)
