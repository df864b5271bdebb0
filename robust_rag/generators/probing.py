"""Find what a server can do by trying, since servers ignore unknown fields in silence.

It takes one short call, and two more for a check. A call that is refused is not billed.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from robust_rag.answer import Message
from robust_rag.generators.base import Capabilities, Prompt, Purpose
from robust_rag.generators.dialect import Dialect
from robust_rag.generators.replies import Reply
from robust_rag.generators.server_errors import BadRequestError

Ask = Callable[[Dialect, Prompt], Awaitable[Reply]]

_PROBE = Prompt(
    [Message(role="user", content="Count to ten, or make up a strange sentence.")],
    Purpose.CLOSED_BOOK,
    max_tokens=12,
    temperature=0.0,
    seed=0,
    stop=["@@@"],
)
_PREFILL = "one, two, three, four, five, six,"
_PREFILL_TOKENS = 12
_NEXT_WORD = " seven"


async def negotiate(ask: Ask, dialect: Dialect, *, logprobs: bool) -> tuple[Dialect, Reply]:
    """Send every optional field, and give up those that are refused until a reply comes."""
    prompt = replace(_PROBE, logprobs=logprobs)
    while True:
        try:
            reply = await ask(replace(dialect, tries_stops=True), prompt)
        except BadRequestError as error:
            if not (simpler := _simpler(dialect, str(error))):
                raise
            dialect = simpler
        else:
            return replace(dialect, thinks=dialect.thinks or reply.shows_thinking), reply


async def find_capabilities(
    ask: Ask, dialect: Dialect, greedy: Reply
) -> tuple[Dialect, Capabilities]:
    """`greedy` is the reply that ended the negotiation."""
    if dialect.thinks:  # its answer comes after thinking of any length, which decides it
        return dialect, Capabilities(sampling="temperature" not in dialect.refused)
    sample = await ask(dialect, replace(_PROBE, temperature=1.0, seed=1))
    dialect, prefill = await _find_prefill(ask, dialect, greedy.input_tokens)
    return dialect, Capabilities(
        prefill=prefill, logprobs=bool(greedy.tokens), sampling=sample.text != greedy.text
    )


def _simpler(dialect: Dialect, complaint: str) -> Dialect | None:
    """Without the field that the server names, or else without the least standard one."""
    options: dict[str, Dialect] = {}
    if dialect.enable_thinking is not None:
        options["chat_template_kwargs"] = replace(dialect, enable_thinking=None)
    if dialect.efforts:
        options["reasoning_effort|thinking"] = replace(dialect, efforts=dialect.efforts[1:])
    for field in ("seed", "logprobs", "stop", "temperature"):
        if field not in dialect.refused:
            options[field] = replace(dialect, refused=dialect.refused | {field})
    if "temperature" in options:  # only reasoning models refuse it
        options["temperature"] = replace(options["temperature"], thinks=True)
    if dialect.limit_field == "max_tokens":
        options["max_tokens"] = replace(dialect, limit_field="max_completion_tokens")
    named = [own for name, own in options.items() if re.search(rf"\b({name})\b", complaint)]
    return next(iter(named or options.values()), None)


async def _find_prefill(ask: Ask, dialect: Dialect, plain_tokens: int) -> tuple[Dialect, bool]:
    prompt = replace(_PROBE, prefill=_PREFILL, max_tokens=3)
    for own in (dialect, replace(dialect, refused=dialect.refused | {"continue_final_message"})):
        try:
            reply = await ask(own, prompt)
        except BadRequestError:
            continue
        return own, _continues(reply, plain_tokens)
    return dialect, False


def _continues(reply: Reply, plain_tokens: int) -> bool:
    """A model may also count on in a new turn. The marks of that turn show in the token count."""
    text = reply.text.lower()
    if not plain_tokens:
        return text.startswith(_NEXT_WORD)
    added = reply.input_tokens - plain_tokens
    return 0 < added <= _PREFILL_TOKENS and text.lstrip().startswith(_NEXT_WORD.lstrip())
