"""One request from top to bottom: parse, screen, generate, verify, and add notices."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from robust_rag import refining, tool_calling
from robust_rag.answer import Answer, Message, Stance, Verdict
from robust_rag.check import closed_book, follow_up
from robust_rag.check.context import CHECK_TOKENS, Check, StartCheck
from robust_rag.check.reply import ReplyCheck, answer_by_verdict
from robust_rag.check.scores import Scores
from robust_rag.check.short_answers import shorten
from robust_rag.check.verdict import Finding
from robust_rag.check.wording import Wording
from robust_rag.errors import ModelError, ReplyTimeoutError
from robust_rag.generators import Completion, Generator, Prompt, Session
from robust_rag.outcome import Outcome, count_usage, with_stances
from robust_rag.prompts import ParsedPrompt, rag_messages, schemas
from robust_rag.prompts.parser import NO_PASSAGES
from robust_rag.prompts.questions import asks_yes_or_no
from robust_rag.refining import Chain, Earlier, NoticedAnswers
from robust_rag.settings import Settings

Emit = Callable[[str], None]


@dataclass(frozen=True)
class Components:
    """What all requests to one `RobustLLM` share."""

    generator: Generator
    start_check: StartCheck | None
    """Makes a `ContextCheck` under the method "robust". None under "plain"."""
    noticed: NoticedAnswers
    """Our latest answers that carry a notice, in case a framework hands one back as context."""


class Pipeline:
    """It is made on the caller's thread, so that a prompt which cannot work fails at once."""

    def __init__(
        self,
        components: Components,
        parsed: ParsedPrompt,
        settings: Settings,
        emit: Emit | None = None,
        previous: Answer | None = None,
        chain: Chain | None = None,
    ) -> None:
        """`emit` is given the text piece by piece. `previous` is this caller's last answer.

        With no `chain`, nothing of this request is kept for another.
        """
        self._components = components
        self._settings = settings
        self._stream_to = emit
        self._started = time.monotonic()
        # In a refine step or a summary tree, a framework hands our earlier answers back to us.
        # In any other prompt `_earlier` is empty, and `refining` changes nothing.
        self._chain = chain
        self._scope = chain.scope if chain else None
        self._earlier = components.noticed.within(chain, parsed.context)
        self.parsed = parsed = refining.unquoted(parsed, self._earlier)
        if parsed.existing_answer:
            remembered = components.noticed.within(chain, parsed.existing_answer)
            # A scope remembers all of its answers with a notice, so any other is an imitation.
            notices = None if self._scope else settings.notices
            self._earlier.insert(0, refining.answer_so_far(parsed, remembered, previous, notices))
        self._wording = Wording(
            None if parsed.structured else settings.notices, settings.on_conflict
        )
        self._prompt = self._reply_prompt(parsed.messages)
        self._prompt_tokens = components.generator.validate(self._prompt)
        if parsed.toolbox:
            tool_calling.validate(components.generator, parsed.toolbox)
        self._check: Check | None = None
        self._session: Session

    @property
    def scores(self) -> Scores | None:
        return self._check.scores if self._check else None

    async def run(self) -> Answer:
        """`answer`, in a session of its own and within the time-out."""
        timeout = self._settings.timeout
        limit = asyncio.timeout_at(timeout and self._started + timeout)
        try:
            with closing(self._components.generator.session(self._scope)) as session:
                async with limit:
                    return await self.answer(session)
        except TimeoutError:
            if not limit.expired():
                raise
            raise ReplyTimeoutError(f"No complete reply within the timeout, {timeout} s.") from None
        except (ValueError, TypeError, SystemExit) as error:  # LlamaIndex swallows the first two
            raise ModelError(f"The model failed: {error!r}") from error

    async def answer(self, session: Session) -> Answer:
        self._session = session

        # 1. Parse. `prompts.read` has found the question and the passages, if there are any.
        reason = await self._reason_not_to_check()
        unchecked = self._without_check(reason) if reason else None
        streams = unchecked is not None and not self._wording.refusal(unchecked)
        early_reply = await self._offer_tools(streams=streams)
        if early_reply and early_reply.tool_calls:
            return self._answer(Outcome(Finding(Verdict.UNCHECKED, "a tool call"), early_reply))
        if unchecked:
            return self._answer(await self._unchecked(unchecked, early_reply))
        if not self.parsed.passages:  # the context held nothing but our own replies from memory
            return self._repeat(refining.weightiest(self._earlier))

        # 2. Screen the passages. Memory is asked meanwhile.
        self._check = check = self._start_check()
        context_answers = await check.screen()

        # 3. Generate. Where memory can only add a notice, the reply need not wait for it.
        writing = None
        if context_answers and not self._earlier and self._settings.on_conflict != "memory":
            writing = session.spawn(self._write(early_reply))

        # The verdict. If the passages do not answer, memory or a refusal replaces the reply.
        own_finding = await check.conclude()
        if self.parsed.existing_answer:
            if refining.adds_nothing(self.parsed, self._earlier[0], own_finding):
                return self._repeat(self._earlier[0])
            messages = refining.refine_messages(self.parsed, self._earlier[0], own_finding)
            self._prompt = self._reply_prompt(messages)
        findings = [*(earlier.finding for earlier in self._earlier), own_finding]
        outcome = await self._replacement(refining.combine(findings, self.parsed.question))

        # 4. Verify the reply against the passages, and 5. add the notices.
        if outcome is None:
            reply = await (writing or self._write(early_reply))
            finding = refining.combine(findings, self.parsed.question, reply.text)
            outcome = await self._verified(reply, finding)
        self._emit(outcome.notice)
        self._remember(outcome)
        return self._judged_answer(outcome, own_finding)

    # Parse

    async def _reason_not_to_check(self) -> str | None:
        """A follow-up is first made to stand alone, if it can be."""
        parsed, method = self.parsed, self._settings.method
        window, tokens = self._components.generator.window, self._prompt_tokens
        if method == "plain":
            return "the method is plain"
        if window and tokens and tokens + CHECK_TOKENS > window:
            return parsed.unchecked or "the prompt leaves no room in the window for a check"
        if earlier := parsed.earlier_questions:
            question = await follow_up.standalone(self._session, earlier, parsed.bare_question)
            self.parsed = parsed = parsed.asking(question) if question else parsed
        if parsed.unchecked:
            return parsed.unchecked
        if method == "robust" and asks_yes_or_no(parsed.bare_question):
            return "a yes-or-no question"  # no words of a passage are its answer
        return NO_PASSAGES if not parsed.passages and parsed.schema is not None else None

    def _without_check(self, reason: str) -> Finding:
        """With no passages and no memory, nothing can answer."""
        if reason == NO_PASSAGES and not self._settings.use_memory:
            return Finding(Verdict.UNANSWERABLE, reason)
        return Finding(Verdict.UNCHECKED, reason)

    # Screen

    def _start_check(self) -> Check:
        assert self._components.start_check
        parsed, messages = self.parsed, self.parsed.messages
        if parsed.existing_answer:  # a chunk is judged apart from the answer so far
            messages = rag_messages(parsed.question, parsed.passages)
        return self._components.start_check(self._session, messages, parsed, self._settings)

    # Generate

    def _reply_prompt(self, messages: Sequence[Message]) -> Prompt:
        settings, schema = self._settings, self.parsed.schema
        return Prompt(
            messages if schema is None else schemas.asking_for(schema, messages),
            max_tokens=settings.max_tokens,
            temperature=settings.temperature,
            stop=settings.stops if schema is None else (),
            schema=schema,
        )

    async def _offer_tools(self, *, streams: bool) -> Completion | None:
        """A call to a tool, or the reply that the model wrote instead; None if it has to write one.

        A reply that is yet to be checked is not streamed, since it may end in a call after all.
        """
        if not (toolbox := self.parsed.toolbox):
            return None
        prompt = self._reply_prompt(toolbox.messages)
        emit = self._stream_to if streams else None
        early_reply = await tool_calling.offer(self._session, toolbox, prompt, emit)
        if early_reply and early_reply.tool_calls and not streams:
            self._emit(early_reply.text)
        return early_reply

    async def _write(self, early_reply: Completion | None) -> Completion:
        """The reply to the user's own prompt."""
        emit = None if self._holds_reply else self._stream_to
        if early_reply is None:
            return await self._session.complete(self._prompt, emit)
        if emit:
            emit(early_reply.text)
        return early_reply

    @property
    def _holds_reply(self) -> bool:
        """Where memory is barred or can only guess, the reply is verified before it is shown."""
        return not self._settings.use_memory or bool(self.scores and self.scores.may_be_guessing)

    async def _unchecked(self, finding: Finding, early_reply: Completion | None) -> Outcome:
        if refusal := self._wording.refusal(finding):
            self._emit(refusal)
            return Outcome(finding, Completion(refusal))
        reply = early_reply or await self._session.complete(self._prompt, self._stream_to)
        return Outcome(finding, reply)

    async def _replacement(self, finding: Finding) -> Outcome | None:
        """What takes the reply's place: memory's if `unhelpful`, a refusal if `unanswerable`."""
        notice = self._wording.closest_sentence(finding)
        if label := self._wording.memory_label(finding):
            self._emit(label)
            reply = await self._from_memory(finding)
            return Outcome(finding, reply, finding.memory_answer, label, notice)
        if refusal := self._wording.refusal(finding):
            self._emit(refusal)
            return Outcome(finding, Completion(refusal), notice=notice)
        return None

    async def _from_memory(self, finding: Finding) -> Completion:
        generator, parsed, settings = self._components.generator, self.parsed, self._settings
        if settings.method == "grft":  # with no requery, the edited model's answer is the reply
            self._emit(text := finding.memory_reply)
            return Completion(text, output_tokens=generator.count_text(text))
        prompt = replace(
            closed_book.reply_prompt(
                parsed.without_context, parsed.bare_question, generator.capabilities
            ),
            max_tokens=settings.max_tokens,
            temperature=settings.temperature,
            stop=settings.stops,
        )
        begun = False

        def emit_stripped(piece: str) -> None:
            nonlocal begun
            self._emit(piece if begun else piece.lstrip())
            begun = begun or bool(piece.strip())

        reply = await self._session.complete(prompt, emit_stripped if self._stream_to else None)
        return replace(reply, text=reply.text.lstrip())

    # Verify, and add notices

    async def _verified(self, reply: Completion, finding: Finding) -> Outcome:
        question, wording = self.parsed.bare_question, self._wording
        documents = [self.parsed.context, *(earlier.from_documents for earlier in self._earlier)]
        check = ReplyCheck(reply, question, "\n".join(documents), self.scores, self._settings)

        short = answer_by_verdict(finding, self._settings)
        if finding.verdict is Verdict.ACCEPTED:
            short = (
                check.supported_answer(short)
                or await shorten(self._session, self._prompt, reply.text, question)
                or short
            )

        notice = wording.after_reply(finding)
        outcome = Outcome(finding, reply, short, notice=notice, from_documents=reply.text)
        if not notice and check.overlooks(finding, short):
            outcome = self._corrected(outcome, check)
        elif finding.verdict is Verdict.ACCEPTED:
            outcome = replace(outcome, finding=replace(finding, context_answer=short))
        if self._holds_reply:
            self._emit(outcome.reply.text)
        return outcome

    def _corrected(self, outcome: Outcome, check: ReplyCheck) -> Outcome:
        """The passages' answer follows the reply in a note, or replaces a guess that was held."""
        finding, short = outcome.finding, outcome.short_answer
        is_guess = not self._settings.use_memory or not check.is_in_documents(short)
        quoted = self._wording.fill("quoted", finding) if finding.quote else ""
        if self._holds_reply and is_guess and quoted:
            reply = Completion(quoted)
            return Outcome(finding, reply, finding.context_answer, from_documents=quoted)
        if notice := self._wording.overlooked(finding):
            short = check.likelier(finding.context_answer, short)
        from_documents = finding.context_answer or ""
        return replace(outcome, short_answer=short, notice=notice, from_documents=from_documents)

    def _emit(self, text: str) -> None:
        if self._stream_to:
            self._stream_to(text)

    def _answer(self, outcome: Outcome) -> Answer:
        usage = count_usage(outcome.reply, self._session.completions, self._prompt_tokens)
        return outcome.to_answer(self.parsed, usage, self._check.gate if self._check else None)

    def _judged_answer(self, outcome: Outcome, own_finding: Finding) -> Answer:
        scores, short = self.scores, outcome.short_answer
        answer = with_stances(
            self._answer(outcome), outcome.stances(self.parsed, scores, own_finding)
        )
        # An answer over several refine steps rests on more than this step's evidence.
        if scores and short and not self._earlier:
            return replace(answer, confidence=scores.confidence(short))
        return answer

    # Refine steps

    def _repeat(self, earlier: Earlier) -> Answer:
        """An earlier answer again, since this prompt adds nothing."""
        self._emit(text := self.parsed.existing_answer or earlier.text)
        answer = self._answer(Outcome(earlier.finding, Completion(text), earlier.short_answer))
        return with_stances(answer, [Stance.IRRELEVANT] * len(answer.passages))

    def _remember(self, outcome: Outcome) -> None:
        """A framework may hand the text back to us, and our own words must be known again."""
        if self._chain is None:
            return
        if outcome.label or outcome.notice or outcome.reply not in self._session.completions:
            earlier = Earlier(
                outcome.text, outcome.finding, outcome.from_documents, outcome.short_answer
            )
            self._components.noticed.add(self._chain, earlier)
