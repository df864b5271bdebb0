"""`Checker`: the check alone, for a reply that was written anywhere."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any, Self

from robust_rag import background
from robust_rag.answer import Answer, Message, Usage, Verdict
from robust_rag.check.entailment import Verifiers
from robust_rag.check.grounding import Grounding
from robust_rag.check.reply import answer_by_verdict
from robust_rag.check.review import Review
from robust_rag.check.screening import Screening
from robust_rag.check.selection import select
from robust_rag.check.verdict import Finding
from robust_rag.errors import InputError
from robust_rag.forks import LongLock
from robust_rag.generators import Completion
from robust_rag.limits import MAX_REPLY_CHARACTERS
from robust_rag.llm import Passages, RobustLLM
from robust_rag.outcome import Outcome, count_usage, with_stances
from robust_rag.prompts import ParsedPrompt, read, whole_text
from robust_rag.prompts.editing import screened
from robust_rag.prompts.turns import kind_of
from robust_rag.request import Request
from robust_rag.settings import Settings

Question = str | Sequence[Message]
"""A question, or a conversation that ends with one."""

_AT_ONCE = 8


class Checker:
    """Finds each claim's support in the passages. It leaves the reply's text as it was.

    It runs no language model, only small encoders, which load at first use. Calls may come from
    any number of threads and tasks.

    Args:
        memory: A `RobustLLM` whose model is also asked with no passages. That adds the verdicts
            `conflict` and `unhelpful`. Its encoders serve in place of this object's own.
        verifier: A folder that `python -m robust_rag.train verifier` wrote, in place of ours.
        device: "auto", "cpu", "cuda", "mps" and so on.
        dtype: "auto" is bfloat16 where the hardware has it, else float32.
    """

    def __init__(
        self,
        memory: RobustLLM | None = None,
        *,
        verifier: str | os.PathLike[str] | None = None,
        device: Any = "auto",
        dtype: Any = "auto",
    ) -> None:
        memory = getattr(memory, "core", memory)  # a framework's class holds ours
        if memory is not None and not isinstance(memory, RobustLLM):
            raise InputError(f"memory is {kind_of(memory)}; give a RobustLLM, or None.")
        if memory and (memory.settings.method != "robust" or not memory.settings.use_memory):
            raise InputError("memory must be a RobustLLM with method='robust' and use_memory=True.")
        if memory and verifier is not None:
            raise InputError("With memory, give verifier to that RobustLLM.")
        self.memory = memory
        self._options = {"verifier": verifier, "device": device, "dtype": dtype}
        self._loading = LongLock()
        self._own_verifiers: Verifiers | None = None

    def load(self) -> Self:
        """Fetch and load the models for English now, and not at first use."""
        self._verifiers()
        return self

    def check(self, question: Question, passages: Passages, reply: str) -> Answer:
        return background.run(self._check(self._parse(question, passages, reply), reply))

    async def acheck(self, question: Question, passages: Passages, reply: str) -> Answer:
        """`check`, without blocking the event loop. Cancelling the task stops the work."""
        background.caller_loop.set(asyncio.get_running_loop())
        parsed = await asyncio.to_thread(self._parse, question, passages, reply)
        return await asyncio.wrap_future(background.submit(self._check(parsed, reply)))

    def check_batch(self, cases: Iterable[tuple[Question, Passages, str]]) -> list[Answer]:
        """Check many (question, passages, reply) triples, in order."""
        works = []
        for number, case in enumerate(cases, 1):
            try:
                if not isinstance(case, tuple | list) or len(case) != 3:
                    raise InputError("It is not a (question, passages, reply) triple.")
                works.append(partial(self._check, self._parse(*case), case[2]))
            except InputError as error:
                raise type(error)(f"Item {number} of the batch: {error}") from error
        return list(background.in_order(works, _AT_ONCE))

    def __deepcopy__(self, _: object) -> "Checker":
        return self  # it never changes, and a copy would load the models again

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), self.memory, **self._options), ()

    def _parse(self, question: Question, passages: Passages, reply: str) -> ParsedPrompt:
        """On the caller's thread, which also loads the models."""
        if not isinstance(reply, str):
            raise InputError(f"The reply is {kind_of(reply)}; give a string.")
        require_a_short_reply(reply)
        if passages is None:
            raise InputError("The passages are None; give a list, which may be empty.")
        request = Request(question, passages)
        whole_text(request)  # refuses passages past the limit
        parsed = read(request)
        self._verifiers()
        return replace(parsed, structured=reply.lstrip().startswith(("{", "[", "```json")))

    def _verifiers(self) -> Verifiers:
        if self.memory:
            verifiers = self.memory.components.verifiers
            assert verifiers
            return verifiers
        from robust_rag import loading  # imports torch

        with self._loading:
            self._own_verifiers = self._own_verifiers or loading.load_verifiers(**self._options)
            return self._own_verifiers

    def _has_room_for_a_check(self, messages: Sequence[Message]) -> bool:
        assert self.memory
        components = self.memory.components
        return components.has_room_for_a_check(components.generator.count_tokens(messages))

    async def _check(self, parsed: ParsedPrompt, reply: str) -> Answer:
        if parsed.unchecked:
            unchecked = Outcome(Finding(Verdict.UNCHECKED, parsed.unchecked), Completion(reply))
            return unchecked.to_answer(parsed, Usage(), None)
        rate = (self.memory.settings if self.memory else Settings).false_alarm_rate
        grounding = Grounding.of(self._verifiers(), parsed)
        judge = self.memory.components.judge_for(parsed) if self.memory else None
        selection = await background.compute(partial(select, grounding, parsed, rate, judge))
        screening = Screening(selection, parsed, background.compute)
        calls: Sequence[Completion] = ()
        with ExitStack() as stack:
            messages = screened(parsed, selection.cuts(parsed))[0].messages if judge else ()
            if self.memory and judge and self._has_room_for_a_check(messages):
                generator = self.memory.components.generator
                session = stack.enter_context(closing(generator.session()))
                check = judge(session, messages, selection.as_read(parsed), self.memory.settings)
                calls = session.completions
                screening = Screening(selection, parsed, session.compute, check, rate)
            await screening.start()
            finding = await screening.conclude()

        review = Review(selection.grounding, parsed, was_instructed=selection.is_instructed(parsed))
        await background.compute(partial(review.read_rest, reply))
        finding = screening.after_review(finding, review)
        finding = review.conclude(screening.with_disputes(finding))
        short = answer_by_verdict(finding, "both") if finding.memory_reply else None
        outcome = Outcome(finding, Completion(reply), short, claims=tuple(review.claims))
        answer = outcome.to_answer(parsed, count_usage(outcome.reply, calls, None), None)
        judging = partial(screening.stances, finding, outcome.claims, None)
        return with_stances(answer, await background.compute(judging))


def require_a_short_reply(reply: str) -> None:
    if len(reply) > MAX_REPLY_CHARACTERS:
        raise InputError(
            f"The reply has {len(reply):,} characters, and the limit is {MAX_REPLY_CHARACTERS:,}."
        )
