"""One request from top to bottom: parse, screen, generate, verify, and add notices."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from robust_rag import refining, tool_calling
from robust_rag.answer import Answer, Message, Stance, Verdict
from robust_rag.check import closed_book
from robust_rag.check.context import CHECK_TOKENS, Check, Judge, StartCheck
from robust_rag.check.entailment import Verifiers
from robust_rag.check.grounding import Grounding
from robust_rag.check.reply import answer_by_verdict, first_verified, proposed_and_given
from robust_rag.check.review import Opening, Review
from robust_rag.check.scores import Scores
from robust_rag.check.screening import Screening
from robust_rag.check.selection import Selection, select
from robust_rag.check.short_answers import shorten
from robust_rag.check.verdict import Finding
from robust_rag.check.wording import Wording
from robust_rag.earlier_steps import EarlierSteps
from robust_rag.errors import ModelError, ReplyTimeoutError
from robust_rag.generators import Completion, Generator, Prompt, Session
from robust_rag.held_reply import Emit, HeldReply
from robust_rag.outcome import Outcome, cited_within, count_usage, with_stances
from robust_rag.prompts import ParsedPrompt, rag_messages, schemas
from robust_rag.prompts.editing import is_context, screened
from robust_rag.prompts.language import language_of
from robust_rag.refining import Chain, Earlier, NoticedAnswers
from robust_rag.second_reply import second_reply
from robust_rag.settings import Settings
from robust_rag.verifying import Verification

AnyCheck = TypeVar("AnyCheck", bound=Check)


@dataclass(frozen=True)
class Components:
    """What all requests to one `RobustLLM` share."""

    generator: Generator
    start_check: StartCheck | None
    """A `Judge` under the method "robust". None under "plain"."""
    verifiers: Verifiers | None
    """Only the method "robust" has them."""
    noticed: NoticedAnswers
    """Our latest answers that carry a notice, in case a framework hands one back as context."""

    def judge_for(self, parsed: ParsedPrompt) -> Judge | None:
        """Only the method "robust" has one, and only for a question with a short answer."""
        if isinstance(self.start_check, Judge) and parsed.kind == "short":
            return self.start_check.for_one_request()
        return None

    def has_room_for_a_check(self, prompt_tokens: int | None) -> bool:
        window = self.generator.window
        return not (window and prompt_tokens and prompt_tokens + CHECK_TOKENS > window)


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
        self._scope = chain.scope if chain else None
        self._earlier = EarlierSteps(
            components.noticed,
            chain,
            parsed,
            previous,
            settings.notices,
            carries_passages=components.verifiers is not None,
        )
        self.parsed = parsed = self._earlier.parsed
        notices = None if parsed.structured else settings.notices
        self._wording = Wording(notices, settings.on_conflict, language_of(parsed.question))
        self._prompt = self._reply_prompt(parsed.messages)
        self._prompt_tokens = components.generator.validate(self._prompt)
        if parsed.toolbox:
            tool_calling.validate(components.generator, parsed.toolbox)
        self._judge = components.judge_for(parsed)
        self._check: Check | None = None
        self._screening: Screening | None = None
        self._unread: Collection[int] = ()
        self._reads_what_it_must_not = False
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
        reason = self._reason_not_to_check()

        # 2. Screen the passages, before the model reads any of them.
        selection = None if reason or self._settings.method != "robust" else await self._select()
        early_reply = await self._offer_tools(streams=reason is not None)
        if early_reply and early_reply.tool_calls:
            return self._answer(Outcome(Finding(Verdict.UNCHECKED, "a tool call"), early_reply))
        if reason:
            reply = early_reply or await session.complete(self._prompt, self._stream_to)
            return self._answer(Outcome(Finding(Verdict.UNCHECKED, reason), reply))
        earlier = self._earlier.answers
        if earlier and not self.parsed.shown:  # the context was our own replies from memory
            return self._repeat(refining.weightiest(earlier))
        if selection is None:
            return await self._by_the_paper(early_reply)
        screening = self._screening = self._start_screening(selection)
        await screening.start()

        # 3. Generate. Where memory can only add a notice, the reply need not wait for it.
        write = partial(HeldReply, session, emit=self._stream_to, written=early_reply)
        held = None
        if not (screening.surely_unanswered or earlier or self._memory_may_overrule):
            held = write(self._prompt)

        own = await screening.conclude()
        if kept := await self._kept_despite_news(own, selection):
            held = write(self._prompt, written=kept)
        elif repeated := self._refine(own):
            return repeated
        finding = self._over_all_chunks(own)
        is_hopeless = finding.context_has_no_answer and screening.surely_unanswered
        is_overruled = finding.verdict is Verdict.CONFLICT and self._memory_may_overrule
        if (is_hopeless or is_overruled) and (outcome := await self._replacement(finding)):
            return await self._finish(outcome, own)

        # 4. Verify the reply, whose opening is held until then.
        held = held or write(self._prompt)
        grounding = self._earlier.added_to(screening.grounding)
        review = Review(grounding, self.parsed, was_instructed=selection.is_instructed(self.parsed))
        await held.verify_opening(review)
        if review.opening is Opening.EMPTY and not early_reply and self._may_ask_again(finding):
            again = (session, self._prompt, screening.grounding, self.parsed, self._stream_to)
            held, review = await second_reply(*again) or (held, review)
        own = screening.after_review(own, review)
        finding = self._over_all_chunks(own, " ".join(claim.text for claim in review.claims))
        outcome = await self._verified(held, review, finding, screening)

        # 5. Add the notices.
        return await self._finish(outcome, own)

    async def _by_the_paper(self, early_reply: Completion | None) -> Answer:
        """The Grft paper's methods judge the passages alone, and verify no reply."""
        assert self._components.start_check
        self._check = self._start_check(self._components.start_check, self.parsed)
        own = await self._check.conclude()
        if repeated := self._refine(own):
            return repeated
        outcome = await self._replacement(self._over_all_chunks(own))
        if outcome is None:
            reply = await HeldReply(
                self._session, self._prompt, self._stream_to, early_reply
            ).stream()
            finding = self._over_all_chunks(own, reply.text)
            notice = self._wording.after_reply(finding)
            short = answer_by_verdict(finding, self._settings.on_conflict)
            outcome = Outcome(finding, reply, short, notice=notice, from_documents=reply.text)
        return await self._finish(outcome, own)

    # Parse

    def _reason_not_to_check(self) -> str | None:
        parsed, method = self.parsed, self._settings.method
        if method == "plain":
            return "the method is plain"
        if parsed.unchecked or method == "robust":
            return parsed.unchecked
        if not parsed.suits_grft and (parsed.passages or not self._earlier.answers):
            return "not a standalone English question with a short answer, over passages"
        return None if self._has_room_for_a_check else "the window has no room for a check"

    @property
    def _has_room_for_a_check(self) -> bool:
        return self._components.has_room_for_a_check(self._prompt_tokens)

    # Screen

    async def _select(self) -> Selection:
        """Find what the model should read, and take the rest out of the prompt."""
        assert self._components.verifiers
        grounding = Grounding.of(self._components.verifiers, self.parsed)
        rate = self._settings.false_alarm_rate
        selecting = partial(select, grounding, self.parsed, rate, self._judge)
        selection: Selection = await self._session.compute(selecting)
        if self._settings.screen and (cuts := selection.cuts(self.parsed)):
            parsed, missing = await self._session.compute(partial(screened, self.parsed, cuts))
            self._unread = {at for at in selection.unread - missing if is_context(parsed, at)}
            self._reads_what_it_must_not = bool(missing & selection.stances.keys())
            self.parsed, self._prompt = parsed, self._reply_prompt(parsed.messages)
            self._prompt_tokens = self._components.generator.validate(self._prompt)
        return selection

    def _start_screening(self, selection: Selection) -> Screening:
        parsed, rate = self.parsed, self._settings.false_alarm_rate
        adds_nothing = parsed.carried and not selection.read
        check = None
        if self._judge and self._has_room_for_a_check and not adds_nothing:
            check = self._check = self._start_check(self._judge, selection.as_read(parsed))
        return Screening(selection, parsed, self._session.compute, check, rate)

    def _start_check(self, start: Callable[..., AnyCheck], parsed: ParsedPrompt) -> AnyCheck:
        messages = parsed.messages
        if parsed.existing_answer:  # a chunk is judged apart from the answer so far
            messages = rag_messages(parsed.question, parsed.passages)
        return start(self._session, messages, parsed, self._settings)

    @property
    def _memory_may_overrule(self) -> bool:
        return self._settings.on_conflict == "memory"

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
        return await HeldReply(self._session, prompt, self._stream_to, None).stream()

    # Verify

    def _may_ask_again(self, finding: Finding) -> bool:
        can_begin = self._components.generator.capabilities.prefill and self._has_room_for_a_check
        may_replace = bool(self._wording.fill("quoted", finding))
        may_answer = self._screening is not None and self._screening.may_answer
        in_doubt = finding.verdict is Verdict.UNANSWERABLE and may_answer
        return can_begin and may_replace and (in_doubt or not finding.context_has_no_answer)

    async def _verified(
        self, held: HeldReply, review: Review, finding: Finding, screening: Screening
    ) -> Outcome:
        """A reply that the passages support gives way to memory's answer, but to no refusal."""
        is_supported = review.stands_without_an_answer
        if finding.context_has_no_answer and (finding.memory_reply or not is_supported):
            quote = await self._session.compute(screening.closest_sentence)
            finding = replace(finding, quote=quote)
            if self._wording.memory_label(finding) or self._wording.refusal(finding):
                held.abandon()
            if outcome := await self._replacement(finding):
                return outcome
        may_edit = self._settings.notices is not None and not self.parsed.structured
        leaves_out = may_edit and not self._settings.use_memory
        verification = Verification(
            review,
            screening.grounding,
            self._wording,
            self._session.compute,
            self._emit,
            leaves_out,
        )
        outcome = await verification.outcome(held, finding)
        if outcome.finding.verdict is Verdict.ACCEPTED and (reason := self._doubt_about(outcome)):
            return replace(outcome, finding=Finding(Verdict.UNCHECKED, reason))
        return await self._with_short_answer(outcome, review, screening.grounding)

    def _doubt_about(self, outcome: Outcome) -> str | None:
        """A reason not to call a supported reply accepted."""
        if self._reads_what_it_must_not:
            return "suspicious or outdated text could not be taken out of the prompt"
        if self._earlier.lend_unchecked_text_to(outcome):
            return "part of the reply rests on an existing answer that was not checked"
        return None

    async def _with_short_answer(
        self, outcome: Outcome, review: Review, grounding: Grounding
    ) -> Outcome:
        finding, scores = outcome.finding, self.scores
        if not scores or finding.verdict not in (Verdict.ACCEPTED, Verdict.UNSUPPORTED):
            return replace(
                outcome, short_answer=answer_by_verdict(finding, self._settings.on_conflict)
            )
        if review.opening is Opening.ANSWERS:
            given = proposed_and_given(scores, outcome.from_documents)
            short = await self._session.compute(partial(first_verified, grounding, given))
            question = self.parsed.bare_question
            short = short or await shorten(
                self._session, self._prompt, outcome.reply.text, question
            )
        else:
            given = proposed_and_given(scores, finding.quote)
            short = await self._session.compute(partial(first_verified, grounding, given))
        return replace(outcome, short_answer=short, finding=replace(finding, context_answer=short))

    # Add notices

    async def _finish(self, outcome: Outcome, own: Finding) -> Answer:
        """`own` is the finding on this prompt's passages, without earlier refine steps."""
        self._emit(outcome.notice)
        self._earlier.remember(outcome, is_rewritten=outcome.reply not in self._session.completions)
        scores, short = self.scores, outcome.short_answer
        stances: Sequence[Stance | None]
        if self._screening:
            finding = (
                own if own.context_has_no_answer else replace(outcome.finding, cited=own.cited)
            )
            judging = partial(self._screening.stances, finding, outcome.claims, short)
            stances = await self._session.compute(judging)
        else:
            stances = outcome.stances(self.parsed, own)
        answer = with_stances(self._answer(outcome), stances, self._unread)
        # An answer over several refine steps rests on more than this step's evidence.
        if scores and short and not self._earlier.answers:
            return replace(answer, confidence=scores.confidence(short))
        return answer

    def _emit(self, text: str) -> None:
        if self._stream_to:
            self._stream_to(text)

    def _answer(self, outcome: Outcome) -> Answer:
        usage = count_usage(outcome.reply, self._session.completions, self._prompt_tokens)
        return outcome.to_answer(self.parsed, usage, self._check.gate if self._check else None)

    # Refine steps

    async def _kept_despite_news(self, own: Finding, selection: Selection) -> Completion | None:
        if not self._earlier.carried:
            return None
        return await self._session.compute(partial(self._earlier.kept_despite_news, own, selection))

    def _refine(self, own: Finding) -> Answer | None:
        """The answer so far if this chunk adds nothing. Otherwise the prompt is made ready."""
        if not self.parsed.existing_answer:
            return None
        so_far = self._earlier.so_far
        if refining.adds_nothing(self.parsed, so_far, own):
            return self._repeat(so_far)
        self._prompt = self._reply_prompt(refining.refine_messages(self.parsed, so_far, own))
        return None

    def _over_all_chunks(self, own: Finding, reply: str = "") -> Finding:
        finding = self._earlier.combined(own, reply)
        return self._screening.with_disputes(finding) if self._screening else finding

    def _repeat(self, earlier: Earlier) -> Answer:
        """An earlier answer again, since this prompt adds nothing."""
        self._emit(text := self.parsed.existing_answer or earlier.text)
        claims = (own for own in earlier.claims if text[own.start : own.end] == own.text)
        uncited = tuple(cited_within(claim, 0) for claim in claims)
        outcome = Outcome(earlier.finding, Completion(text), earlier.short_answer, claims=uncited)
        answer = self._answer(outcome)
        found = self._screening.selection.stances if self._screening else {}
        stances = [found.get(at, Stance.IRRELEVANT) for at in range(len(answer.passages))]
        own = with_stances(answer, stances, self._unread)
        return replace(own, passages=own.passages[: self.parsed.shown] + self._earlier.carried)
