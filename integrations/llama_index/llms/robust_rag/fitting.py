"""Answer over more context than the window holds.

LlamaIndex packs a prompt by tiktoken's count. The model's own can be three times that, on figures
or in another script, and no margin would do for every text.
"""

import asyncio
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.llms.robust_rag.messages import Rendered, request, turns
from semantic_text_splitter import TextSplitter

from robust_rag import Answer, Request, RobustLLM, Verdict
from robust_rag.errors import PromptTooLongError
from robust_rag.limits import MAX_CHARACTERS

Plan = Generator[list[Rendered], list[Answer], Sequence[ChatMessage]]
"""Yields prompts, is sent their answers, and returns the prompt for the last call."""

_CHECK_TOKENS = 256  # room for a check, however short the reply
_USUAL_REPLY = 512  # tokens, where the limit is left to the model
_SEAM_TOKENS = 16  # a text can take a few more tokens inside a prompt than alone
_LONGEST_TOKENS = 16  # characters, on average; a longer text is not worth counting
_FOR_EVERY_CALL = ("max_tokens", "temperature", "timeout", "scope")
_SILENT = (Verdict.UNHELPFUL, Verdict.UNANSWERABLE)
LEAST_ROOM = 64


def reply_room(core: RobustLLM) -> int:
    return min(core.settings.max_tokens or _USUAL_REPLY, core.context_window // 2)


def room(core: RobustLLM, prompt: Sequence[ChatMessage]) -> int:
    """The tokens that may yet be added to a prompt, in either form that a refine step may take."""
    if isinstance(prompt, Rendered) and prompt.as_first:
        return min(room(core, list(prompt)), room(core, prompt.as_first))
    size = sum(len(message.content or "") for message in prompt)
    if size > MAX_CHARACTERS:
        raise PromptTooLongError(
            f"The prompt has {size:,} characters, and the limit is {MAX_CHARACTERS:,}."
        )
    if size > _LONGEST_TOKENS * core.context_window:
        return -1
    kept = max(reply_room(core), min(_CHECK_TOKENS, core.context_window // 4))
    return core.context_window - kept - core.count_tokens(turns(prompt))


def cut(core: RobustLLM, text: str, tokens: int) -> list[str]:
    """At the largest breaks that will do."""

    def size(piece: str) -> int:
        return len(piece) if len(piece) > _LONGEST_TOKENS * tokens else core.count_text(piece)

    return TextSplitter.from_callback(size, max(tokens - _SEAM_TOKENS, 1)).chunks(text)


def folded(core: RobustLLM, render: Callable[[str], Rendered], context: str) -> Plan:
    """As `tree_summarize` does: ask over each piece, and then over the answers."""
    while room(core, prompt := render(context)) < 0:
        if (left := room(core, render("-"))) < LEAST_ROOM:  # the context is not what is too long
            break
        pieces = cut(core, context, left)
        answers = yield list(map(render, pieces))
        if len(shorter := joined(answers) or pieces[0]) >= len(context):
            break
        context = shorter
    return prompt


def joined(answers: Sequence[Answer]) -> str:
    """A reply to a piece that does not answer is from memory, and must not pose as a document."""
    return "\n\n".join(dict.fromkeys(a.text for a in answers if a.verdict not in _SILENT))


def fitted(core: RobustLLM, prompt: Sequence[ChatMessage]) -> Plan:
    if isinstance(prompt, Rendered) and prompt.with_context and room(core, prompt) < 0:
        return (yield from folded(core, prompt.with_context, prompt.context))
    return prompt


def run(core: RobustLLM, plan: Plan, kwargs: Mapping[str, Any]) -> Sequence[ChatMessage]:
    calls, last = _next(plan, None, kwargs)
    while last is None:
        calls, last = _next(plan, core.run(Request(**call) for call in calls), kwargs)
    return last


async def arun(core: RobustLLM, plan: Plan, kwargs: Mapping[str, Any]) -> Sequence[ChatMessage]:
    calls, last = await asyncio.to_thread(_next, plan, None, kwargs)  # it counts tokens
    while last is None:
        tasks = [asyncio.ensure_future(core.achat(**call)) for call in calls]
        try:
            answers = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        calls, last = await asyncio.to_thread(_next, plan, answers, kwargs)
    return last


def _next(
    plan: Plan, answers: Any, kwargs: Mapping[str, Any]
) -> tuple[list[dict[str, Any]], Sequence[ChatMessage] | None]:
    """The calls to make now, or else the last prompt."""
    shared = {name: kwargs[name] for name in _FOR_EVERY_CALL if name in kwargs}
    try:
        return [request(prompt, shared) for prompt in plan.send(answers)], None
    except StopIteration as end:
        return [], end.value
