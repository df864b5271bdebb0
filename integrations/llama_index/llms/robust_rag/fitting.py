"""Answer over more context than the window holds.

LlamaIndex packs a prompt by tiktoken's count. The model's own can be three times that, on figures
or in another script, and no margin would do for every text.
"""

import asyncio
from collections.abc import Callable, Generator, Sequence

from llama_index.core.base.llms.types import ChatMessage
from llama_index.llms.robust_rag.messages import Rendered, request, turns
from semantic_text_splitter import TextSplitter

from robust_rag import Answer, Request, RobustLLM

Plan = Generator[list[Rendered], list[Answer], Sequence[ChatMessage]]
"""Yields prompts, is sent their answers, and returns the prompt for the last call."""

_CHECK_TOKENS = 256  # room for a check, however short the reply
_SEAM_TOKENS = 16  # a text can take a few more tokens inside a prompt than alone
LEAST_ROOM = 64


def reply_room(core: RobustLLM) -> int:
    return min(core.settings.max_tokens, core.context_window // 2)


def room(core: RobustLLM, prompt: Sequence[ChatMessage]) -> int:
    """The tokens that may yet be added to a prompt."""
    kept = max(reply_room(core), min(_CHECK_TOKENS, core.context_window // 4))
    return core.context_window - kept - core.count_tokens(turns(prompt))


def cut(core: RobustLLM, text: str, tokens: int) -> list[str]:
    """At the largest breaks that will do."""
    return TextSplitter.from_callback(
        lambda piece: len(core.token_ids(piece)), max(tokens - _SEAM_TOKENS, 1)
    ).chunks(text)


def folded(core: RobustLLM, render: Callable[[str], Rendered], context: str) -> Plan:
    """As `tree_summarize` does: ask over each piece, and then over the answers."""
    while room(core, prompt := render(context)) < 0:
        if (left := room(core, render("-"))) < LEAST_ROOM:  # the context is not what is too long
            break
        answers = yield [render(piece) for piece in cut(core, context, left)]
        if len(shorter := joined(answers)) >= len(context):
            break
        context = shorter
    return prompt


def joined(answers: Sequence[Answer]) -> str:
    return "\n\n".join(dict.fromkeys(answer.text for answer in answers))


def fitted(core: RobustLLM, prompt: Sequence[ChatMessage]) -> Plan:
    if isinstance(prompt, Rendered) and prompt.with_context and room(core, prompt) < 0:
        return (yield from folded(core, prompt.with_context, prompt.context))
    return prompt


def run(core: RobustLLM, plan: Plan) -> Sequence[ChatMessage]:
    try:
        prompts = next(plan)
        while True:
            prompts = plan.send(core.run(Request(**request(p, {})) for p in prompts))
    except StopIteration as end:
        return end.value


async def arun(core: RobustLLM, plan: Plan) -> Sequence[ChatMessage]:
    try:
        prompts = next(plan)
        while True:
            tasks = [asyncio.ensure_future(core.achat(**request(p, {}))) for p in prompts]
            try:
                prompts = plan.send(await asyncio.gather(*tasks))
            finally:
                for task in tasks:
                    task.cancel()
    except StopIteration as end:
        return end.value
