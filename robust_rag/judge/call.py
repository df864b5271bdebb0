"""Turn a read prompt into an `Answer`: check it, choose the reply and add its notices."""

from dataclasses import dataclass, replace

from robust_rag.answer import Answer, JudgedPassage, Message, Stance, Usage, Verdict
from robust_rag.check.matching import gives, new_words, same
from robust_rag.engine.programs import Program, Task
from robust_rag.engine.sequence import TokenSequence
from robust_rag.judge import refining, rules
from robust_rag.judge.finding import Finding
from robust_rag.judge.inquiry import Inquiry, Judge
from robust_rag.judge.refining import Earlier, NoticedAnswers
from robust_rag.judge.shared import Reply
from robust_rag.judge.weighing import Weighing
from robust_rag.judge.wording import Wording
from robust_rag.judge.writer import Emit, Writer, discard
from robust_rag.prompts import ParsedPrompt, rag_messages, schemas
from robust_rag.prompts.parser import NO_PASSAGES
from robust_rag.prompts.questions import asks_yes_or_no
from robust_rag.settings import Settings

_SURE = 2.0  # the logit from which a passage's answer is worth a note beside another of its words


@dataclass(frozen=True)
class _Said:
    """A reply, between the label before it and the notice after."""

    finding: Finding
    reply: Reply
    short: str | None = None
    lead: str = ""
    notice: str = ""
    from_documents: str = ""


class Call:
    """One prompt."""

    def __init__(
        self,
        writer: Writer,
        judge: Judge | None,
        noticed: NoticedAnswers,
        reading: ParsedPrompt,
        previous: Answer | None,
    ) -> None:
        self._writer, self._model, self._judge, self._noticed = writer, writer.model, judge, noticed
        self._asked = reading.question
        self._earlier = noticed.within(reading.question, reading.context)
        self._reading = reading = refining.unquoted(reading, self._earlier)
        if reading.existing_answer:
            self._earlier.insert(0, refining.answer_so_far(reading, noticed, previous))
        self._prompt = self._tokens(reading.messages)
        self._model.require_room(self._prompt)
        self._guide = None
        if reading.schema is not None:
            self._guide = self._model.grammars.guide(schemas.closed(reading.schema))
        self.inquiry: Inquiry | None = None
        self._shortening: Task[str | None] | None = None

    @property
    def weighing(self) -> Weighing | None:
        return self.inquiry.weighing if self.inquiry else None

    def answer(self, settings: Settings, emit: Emit | None = None) -> Program[Answer]:
        emit = emit or discard
        if reason := (yield from self._obstacle(settings)):
            return (yield from self._unchecked(reason, settings, emit))
        reading = self._reading
        if not reading.passages:  # the context held nothing but our own replies from memory
            if reading.schema is not None:
                return (yield from self._unchecked(NO_PASSAGES, settings, emit))
            return self._keep(refining.weightiest(self._earlier), emit)

        # A chunk is judged apart from the answer so far, which is not evidence.
        alone = rag_messages(reading.question, reading.passages)
        messages = alone if reading.existing_answer else reading.messages
        assert self._judge
        self.inquiry = Inquiry(self._judge, messages, reading, self._writer.shared)
        answers = yield from self.inquiry.begin(settings)
        writing = Task(self._reply(self._prompt, settings, emit))
        finding = self.inquiry.find(settings)
        # Where memory can only add a notice, the reply need not wait for it.
        stands = answers and not self._earlier and settings.on_conflict != "memory"
        own = yield from Task(self._ahead(writing)).beside(finding) if stands else finding
        if reading.existing_answer:
            closer = own.quote and refining.outweighs(own, self._earlier[0])
            fits = reading.schema is None or refining.is_json(reading.existing_answer)
            if own.context_is_silent and not closer and fits:
                return self._keep(self._earlier[0], emit)
            messages = refining.refine_messages(reading, self._earlier[0], own)
            writing = Task(self._reply(self._tokens(messages), settings, emit))
        findings = [*(earlier.finding for earlier in self._earlier), own]
        said = yield from self._instead(
            refining.combine(findings, reading.question), settings, emit
        )
        said = said or (yield from self._from_documents(findings, writing, settings, emit))
        emit(said.notice)
        text = said.lead + said.reply.text + said.notice
        if text != said.reply.text or said.reply.row is None:
            earlier = Earlier(text, said.finding, said.from_documents, said.short)
            self._noticed.add(self._asked, earlier)
        return self._judged(self._answer(text, said.reply, said.finding), said, own)

    def _ahead(self, writing: Task[Reply]) -> Program[None]:
        """What can be done while memory is still being asked."""
        reply = yield from writing.finish()
        if reply.row and not self._borne_out(reply):
            yield from self._shortened(reply.row)

    def _instead(self, finding: Finding, settings: Settings, emit: Emit) -> Program[_Said | None]:
        """What replaces the reply to the user's prompt, if anything does."""
        wording = self._wording(settings)
        notice = wording.after_silence(finding)
        if lead := wording.lead(finding):
            emit(lead)
            reply = yield from self._from_memory(finding, settings, emit)
            return _Said(finding, reply, finding.memory_answer, lead, notice)
        if refusal := wording.refusal(finding):
            emit(refusal)
            return _Said(finding, Reply(refusal), notice=notice)
        return None

    def _tokens(self, messages: list[Message]) -> list[int]:
        if (schema := self._reading.schema) is None:
            return self._model.tokenizer.prompt(messages)
        return self._model.tokenizer.prompt(schemas.asking_for(schema, messages), thinking=False)

    def _reply(self, prompt: list[int], settings: Settings, emit: Emit) -> Program[Reply]:
        emit = discard if self._is_held(settings) else emit
        return self._writer.reply(prompt, settings, emit, guide=self._guide)

    def _is_held(self, settings: Settings) -> bool:
        """Where memory is barred or can only guess, a reply waits until it is known to keep to the
        passages."""
        return not settings.use_memory or bool(self.weighing and self.weighing.guessing)

    def _from_documents(
        self, findings: list[Finding], writing: Task[Reply], settings: Settings, emit: Emit
    ) -> Program[_Said]:
        reply, held = (yield from writing.finish()), self._is_held(settings)
        finding = refining.combine(findings, self._reading.question, reply.text)
        short = yield from self._short_answer(finding, reply, settings)
        wording = self._wording(settings)
        notice, from_documents = wording.after_reply(finding), reply.text
        if not notice and self._overlooks(finding, reply, short, settings):
            notice, from_documents = wording.overlooked(finding), finding.context_answer or ""
            unfounded = not settings.use_memory or not self._in_documents(short)
            if held and unfounded and finding.quote and (quoted := wording.fill("quoted", finding)):
                reply, notice, from_documents = Reply(quoted), "", quoted
                short = finding.context_answer
            elif notice:
                short = self._likelier(finding.context_answer, short, settings)
        elif finding.verdict is Verdict.ACCEPTED:
            finding = replace(finding, context_answer=short)
        emit(reply.text if held else "")
        return _Said(finding, reply, short, notice=notice, from_documents=from_documents)

    def _obstacle(self, settings: Settings) -> Program[str | None]:
        """Why the prompt is not checked. A follow-up is first made to stand alone, if it can be."""
        judge, reading = self._judge, self._reading
        if settings.method == "plain" or judge is None:
            return "the method is plain"
        if not judge.can_check(self._prompt):
            return reading.unchecked or "the prompt leaves no room in the window for a check"
        if earlier := reading.earlier_questions:
            question = yield from judge.rewriter.standalone(earlier, reading.bare_question)
            self._reading = reading = reading.asking(question) if question else reading
        if settings.method == "robust" and not reading.unchecked:
            # No words of a passage are the answer, so the reader would call every one silent.
            return "a yes-or-no question" if asks_yes_or_no(reading.bare_question) else None
        return reading.unchecked

    def _keep(self, earlier: Earlier, emit: Emit) -> Answer:
        """An earlier answer again, since this prompt adds nothing."""
        emit(text := self._reading.existing_answer or earlier.text)
        kept = self._answer(text, Reply(text), earlier.finding)
        passages = tuple(replace(p, stance=Stance.IRRELEVANT) for p in kept.passages)
        return replace(kept, short_answer=earlier.short_answer, passages=passages)

    def _unchecked(self, reason: str, settings: Settings, emit: Emit) -> Program[Answer]:
        finding = Finding(Verdict.UNCHECKED, reason)
        if reason == NO_PASSAGES and not settings.use_memory:
            finding = Finding(Verdict.UNANSWERABLE, reason)
            if said := (yield from self._instead(finding, settings, emit)):
                return self._answer(said.reply.text, said.reply, finding)
        reply = yield from self._writer.reply(self._prompt, settings, emit, guide=self._guide)
        return self._answer(reply.text, reply, finding)

    def _wording(self, settings: Settings) -> Wording:
        return Wording(None if self._reading.structured else settings.notices, settings.on_conflict)

    def _overlooks(
        self, finding: Finding, reply: Reply, short: str | None, settings: Settings
    ) -> bool:
        """Whether the passages have an answer that the reply passes over."""
        weighing, question = self.weighing, self._reading.bare_question
        stated = finding.context_answer
        if not weighing or not stated or gives(reply.text, stated, question):
            return False
        if finding.verdict is not Verdict.ACCEPTED:
            return finding.verdict is Verdict.CONFLICT
        if same(short, stated, question):  # unless the caller cut it short, the reply should say so
            whole = reply.finish_reason == "stop" and not settings.stops
            return whole and not gives(reply.text, short, question)
        if not self._in_documents(short):
            return bool(new_words(short or "", question))
        # "Lyon has replaced Paris" holds the old answer too.
        sure = [side.answer for side in weighing.sides if side.logit > _SURE]
        return stated in sure and not any(same(short, answer, question) for answer in sure)

    def _in_documents(self, answer: str | None) -> bool:
        documents = [self._reading.context, *(earlier.from_documents for earlier in self._earlier)]
        return gives("\n".join(documents), answer, self._reading.bare_question)

    def _likelier(self, stated: str | None, other: str | None, settings: Settings) -> str | None:
        assert self.weighing
        sure = self.weighing.confidence
        free = settings.use_memory and settings.on_conflict != "context"
        return other if free and sure(other) > sure(stated) else stated

    def _from_memory(self, finding: Finding, settings: Settings, emit: Emit) -> Program[Reply]:
        if settings.method != "grft":
            return (yield from self._writer.from_memory(self._reading, settings, emit))
        emit(text := finding.memory_reply)  # no requery: the edited model's answer is the reply
        return Reply(text, tokens=len(self._model.tokenizer.encode(text)))

    def _short_answer(
        self, finding: Finding, reply: Reply, settings: Settings
    ) -> Program[str | None]:
        """Beside a reply to the user's own prompt."""
        if finding.verdict is Verdict.CONFLICT:
            by_setting = {"both": finding.bets_on_memory, "memory": True, "context": False}
            recalled = by_setting[settings.on_conflict]
            return finding.memory_answer if recalled else finding.context_answer
        if finding.verdict is Verdict.UNHELPFUL:
            return finding.memory_answer
        if finding.verdict is not Verdict.ACCEPTED or reply.row is None:
            return finding.context_answer
        short = self._borne_out(reply, finding.context_answer)
        return short or (yield from self._shortened(reply.row)) or finding.context_answer

    def _borne_out(self, reply: Reply, *others: str | None) -> str | None:
        """The likeliest short answer that the reply gives."""
        weighing, question = self.weighing, self._reading.bare_question
        candidates = sorted(weighing.readings, key=weighing.confidence)[::-1] if weighing else []
        return next((a for a in (*candidates, *others) if gives(reply.text, a, question)), None)

    def _shortened(self, reply: TokenSequence) -> Program[str | None]:
        self._shortening = self._shortening or Task(self._writer.shortened(reply))
        return self._shortening.finish()

    def _answer(self, text: str, reply: Reply, finding: Finding) -> Answer:
        return Answer(
            text=text,
            verdict=finding.verdict,
            reason=finding.reason,
            question=self._reading.question or None,
            memory_answer=finding.memory_answer,
            context_answer=finding.context_answer,
            gate=self.inquiry.gate if self.inquiry else None,
            passages=tuple(JudgedPassage(p.text, p.source, None) for p in self._reading.passages),
            thinking=reply.row.thinking if reply.row else None,
            finish_reason=reply.finish_reason,
            usage=Usage(len(self._prompt), reply.tokens),
        )

    def _judged(self, answer: Answer, said: _Said, own: Finding) -> Answer:
        """With the short answer, its confidence and the passages' stances on it."""
        weighing, short = self.weighing, said.short
        stances: list[Stance | None] = [None] * len(answer.passages)
        if own.context_is_silent:
            stances = [Stance.IRRELEVANT] * len(stances)
        elif short and weighing:
            stances = [*rules.stances(weighing, said.finding, short, own.cited)]
        elif short:
            sides = {answer.context_answer, answer.memory_answer} - {short}
            rival = sides.pop() if sides and answer.verdict is Verdict.CONFLICT else None
            question = self._reading.question
            stances = [
                rules.stance_by_words(p.text, question, short, rival) for p in answer.passages
            ]
        # An answer over several calls rests on more than this call's evidence.
        sure = weighing.confidence(short) if weighing and short and not self._earlier else None
        passages = tuple(
            replace(p, stance=stance) for p, stance in zip(answer.passages, stances, strict=True)
        )
        return replace(answer, short_answer=short, confidence=sure, passages=passages)
