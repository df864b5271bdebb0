"""Turn a read prompt into an `Answer`: check it, choose the reply and word the notice."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

from robust_rag.adapters import folder, loreft_store, store, tuned
from robust_rag.adapters.loreft import Loreft
from robust_rag.answer import Answer, JudgedPassage, Message, Stance, Usage, Verdict
from robust_rag.errors import AdapterError
from robust_rag.judge import memory, refining, rules
from robust_rag.judge.inquiry import Inquiry, Judge
from robust_rag.judge.matching import gives
from robust_rag.judge.protocol import tidy
from robust_rag.judge.refining import Earlier, NoticedAnswers
from robust_rag.judge.rules import Finding
from robust_rag.judge.shared import Reply, Shared
from robust_rag.model.language_model import LanguageModel
from robust_rag.model.load import load_model
from robust_rag.model.loop import Job, Program
from robust_rag.prompts import Reading, rag_messages
from robust_rag.settings import Settings

Emit = Callable[[str], None]


class Responder:
    """A loaded model, with its judge unless the method is "plain"."""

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
        if kind != "grft" and settings.method != "plain":
            raise AdapterError(
                f"{path} holds {kind} weights, which have no gate. Pass method='plain' with them."
            )
        adapter = store.load(path) if path and kind == "grft" else None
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
        if path and kind != "grft":
            return cls(tuned.load(path, model), None)
        plain = settings.method == "plain"
        return cls(model, None if plain else Judge(model, store.for_model(model, adapter)))

    def job(
        self, reading: Reading, settings: Settings, emit: Emit | None, previous: Answer | None
    ) -> Job[Answer]:
        return Job(Call(self, reading, previous).answer(settings, emit), settings.timeout)


class Call:
    """One prompt. It can be answered under several methods, which share what they both need."""

    def __init__(
        self,
        responder: Responder,
        reading: Reading,
        previous: Answer | None = None,
        shared: Shared | None = None,
    ) -> None:
        self._model = model = responder.model
        self._noticed = responder.noticed
        self._earlier = self._noticed.within(reading.question, reading.context)
        self._reading = reading = refining.unquoted(reading, self._earlier)
        if reading.existing_answer:
            self._earlier.insert(0, refining.answer_so_far(reading, self._noticed, previous))
        self._prompt = model.tokenizer.prompt(reading.messages)
        model.require_room(self._prompt)
        self._loreft = responder.loreft
        # What the unedited model has read or said is of no use under LoReFT, nor the reverse.
        self._shared = shared if shared and not self._loreft else Shared()
        self._unchecked = reading.unchecked
        self._inquiry: Inquiry | None = None
        if responder.judge and not self._unchecked:
            if not responder.judge.can_check(self._prompt):
                self._unchecked = "the prompt leaves no room in the window for a check"
                return
            # A chunk is judged apart from the answer so far, which is not evidence.
            alone = rag_messages(reading.question, reading.passages)
            messages = alone if reading.existing_answer else reading.messages
            self._inquiry = Inquiry(
                responder.judge, messages, reading.bare_question, reading.context, self._shared
            )

    def answer(self, settings: Settings, emit: Emit | None = None) -> Program[Answer]:
        reading, emit = self._reading, emit or _discard
        if settings.method == "plain" or self._inquiry is None:
            reason = "the method is plain" if settings.method == "plain" else self._unchecked
            reply = yield from self._generate(self._prompt, settings, emit)
            return self._answer(reply.text, reply, Finding(Verdict.UNCHECKED, reason or ""))

        if not reading.passages:  # the context held nothing but our own replies from memory
            return self._keep(refining.weightiest(self._earlier), None, emit)
        own, gate = yield from self._inquiry.find(settings.method)
        prompt = self._prompt
        if reading.existing_answer:
            if own.context_is_silent:
                return self._keep(self._earlier[0], gate, emit)
            messages = refining.refine_messages(reading, self._earlier[0], own)
            prompt = self._model.tokenizer.prompt(messages)
        findings = [*(earlier.finding for earlier in self._earlier), own]
        finding = refining.combine(findings, reading.question)

        if (lead := self._lead(finding, settings)) is not None:
            emit(lead)
            reply = yield from self._from_memory(finding, settings, emit)
            text = lead + reply.text
        else:
            reply = yield from self._generate(prompt, settings, emit)
            finding = refining.combine(findings, reading.question, reply.text)
            emit(notice := self._closing_notice(finding, settings))
            text = reply.text + notice
        short = yield from self._short_answer(finding, reply, settings)
        if finding.verdict is Verdict.ACCEPTED:
            finding = replace(finding, context_answer=short)
        if text != reply.text:
            from_documents = reply.text if lead is None else ""
            self._noticed.add(reading.question, Earlier(text, finding, from_documents, short))
        return self._judged(self._answer(text, reply, finding), short, gate, own.context_is_silent)

    def _keep(self, earlier: Earlier, gate: float | None, emit: Emit) -> Answer:
        """An earlier answer again, since this prompt adds nothing."""
        emit(text := self._reading.existing_answer or earlier.text)
        kept = self._answer(text, Reply(text), earlier.finding)
        return self._judged(kept, earlier.short_answer, gate, silent=True)

    def _lead(self, finding: Finding, settings: Settings) -> str | None:
        """The notice before a reply from memory; None where the reply is from the context."""
        if settings.notices is None or self._reading.structured:
            return None  # memory never stands in for a document without a label
        if finding.verdict is Verdict.UNHELPFUL:
            template = settings.notices.unhelpful
        elif finding.verdict is Verdict.CONFLICT and settings.on_conflict == "memory":
            template = settings.notices.overruled
        else:
            return None
        return _fill(template, finding) + " " if template else None

    def _closing_notice(self, finding: Finding, settings: Settings) -> str:
        shown = settings.on_conflict == "both" and not self._reading.structured
        if finding.verdict is Verdict.CONFLICT and shown and settings.notices:
            return ("\n\n" + _fill(settings.notices.conflict, finding)).rstrip()
        return ""

    def _from_memory(self, finding: Finding, settings: Settings, emit: Emit) -> Program[Reply]:
        if settings.method == "grft":  # no requery: the edited model's answer is the reply
            emit(finding.memory_reply)
            return Reply(finding.memory_reply, tokens=len(self._encode(finding.memory_reply)))
        messages = _labelled(self._reading.without_context, self._reading.bare_question)
        prompt = self._model.tokenizer.prompt(messages, thinking=False)
        prompt += self._encode(memory.OPENING)
        return (yield from self._generate(prompt, settings, emit, strip=True))

    def _generate(
        self, prompt: list[int], settings: Settings, emit: Emit, *, strip: bool = False
    ) -> Program[Reply]:
        if reply := self._shared.replies.get(tuple(prompt)):
            emit(reply.text)
            return reply
        pieces: list[str] = []

        def on_text(piece: str) -> None:
            if piece := piece.lstrip() if strip and not pieces else piece:
                pieces.append(piece)
                emit(piece)

        row = self._model.row(
            prompt,
            settings.max_tokens,
            after=self._shared.longest(prompt),
            hooks=self._loreft.hooks(len(prompt)) if self._loreft else None,
            temperature=settings.temperature,
            stop=settings.stops,
            on_text=on_text,
        )
        yield [row]
        reply = Reply("".join(pieces), row.finish_reason or "stop", len(row.reply), row)
        self._shared.caches.append(row.cache)
        return self._shared.replies.setdefault(tuple(prompt), reply)

    def _short_answer(
        self, finding: Finding, reply: Reply, settings: Settings
    ) -> Program[str | None]:
        overruled = finding.verdict is Verdict.CONFLICT and settings.on_conflict == "memory"
        if overruled or finding.verdict is Verdict.UNHELPFUL:
            return finding.memory_answer
        if finding.verdict is not Verdict.ACCEPTED or reply.row is None:
            return finding.context_answer
        if gives(reply.text, finding.context_answer, self._reading.question):
            return finding.context_answer
        row = memory.shorten(self._model, reply.row)  # the reply went another way than the draft
        yield [row]
        return tidy(row.text, cut=row.finish_reason == "length") or finding.context_answer

    def _answer(self, text: str, reply: Reply, finding: Finding) -> Answer:
        return Answer(
            text=text,
            verdict=finding.verdict,
            reason=finding.reason,
            memory_answer=finding.memory_answer,
            context_answer=finding.context_answer,
            passages=tuple(JudgedPassage(p.text, p.source, None) for p in self._reading.passages),
            finish_reason=reply.finish_reason,
            usage=Usage(len(self._prompt), reply.tokens),
        )

    def _judged(
        self, answer: Answer, short: str | None, gate: float | None, silent: bool
    ) -> Answer:
        rival = answer.context_answer if short == answer.memory_answer else answer.memory_answer
        rival = rival if answer.verdict is Verdict.CONFLICT else None

        def stance(text: str) -> Stance | None:
            if silent:
                return Stance.IRRELEVANT
            return rules.stance(text, self._reading.question, short, rival) if short else None

        passages = tuple(replace(p, stance=stance(p.text)) for p in answer.passages)
        return replace(answer, short_answer=short, gate=gate, passages=passages)

    def _encode(self, text: str) -> list[int]:
        return self._model.tokenizer.encode(text)


def _fill(template: str, finding: Finding) -> str:
    return template.format(
        context_answer=finding.context_answer or "",
        memory_answer=finding.memory_answer or "",
        memory_reply=finding.memory_reply,
    )


def _labelled(messages: Sequence[Message], question: str) -> list[Message]:
    *persona, last = messages
    content = f"{last['content'].removesuffix(question)}Question: {question}"
    return [*persona, Message(role="user", content=content)]


def _discard(_: str) -> None:
    pass
