"""Work around chat templates that drop turns, edit their text or print today's date."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime

from robust_rag.answer import Message

FIXED_DATE = datetime(2026, 1, 15, 12)
"""What a template takes for the present, in runs that may be resumed on another day."""
_DATE_CODES = "aAbBcdDeFHIjmMpSTxXyYzZ"


def with_fixed_date(template: str) -> str:
    """The same template, in which `strftime_now` formats `FIXED_DATE`.

    transformers passes no function to a template, so a macro shadows the built-in one.
    """
    if "strftime_now" not in template:
        return template
    filters = ""
    for code in _DATE_CODES:
        value = FIXED_DATE.strftime(f"%{code}")
        unpadded = value.removeprefix("0")
        filters += f" | replace('%{code}', {value!r}) | replace('%-{code}', {unpadded!r})"
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n" + template


def switches_in(template: str) -> frozenset[str]:
    """The commands, such as "/no_think", that the template looks for in messages."""
    return frozenset(re.findall(r"""["'](/\w+)["']""", template))


def is_switch(message: Message, switches: Collection[str]) -> bool:
    """Whether this is a system message that holds nothing but switches."""
    if message["role"] != "system" or not switches:
        return False
    words = message["content"].split()
    return bool(words) and all(word in switches for word in words)


def fallbacks(messages: Sequence[Message], switches: Collection[str]) -> Iterator[list[Message]]:
    """The messages as they are, and then the same text in ever fewer system turns."""
    yield list(messages)
    yield _alternating(messages, lambda index, message: index == 0 or is_switch(message, switches))
    yield _alternating(messages, lambda _, message: is_switch(message, switches))
    yield _alternating(messages, lambda *_: False)


def lost_message(
    messages: Sequence[Message], rendered: str, switches: Collection[str]
) -> Message | None:
    """The first system or user message whose text is not in the prompt, white space aside.

    A template may move system text, so each role has its own place in the prompt. That place
    only moves forward, which keeps the search linear.
    """
    prompt = _without_spaces(rendered)
    searched = {"system": 0, "user": 0}
    for message in messages:
        role = message["role"]
        if role not in searched or is_switch(message, switches):
            continue
        text = _without_spaces(message["content"])
        start = prompt.find(text, searched[role])
        if start < 0:
            return message
        searched[role] = start + len(text)
    return None


def describe_loss(message: Message, switches: Collection[str]) -> str:
    text = message["content"]
    cause = f"drops or alters the {message['role']} message that starts {text[:40]!r}"
    if found := sorted(switch for switch in switches if switch in text):
        cause += f", where it takes {found[0]!r} for a switch"
    return f"{cause}. Reword the message, or give another chat_template in chat_template_kwargs."


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _alternating(
    messages: Sequence[Message], stays_system: Callable[[int, Message], bool]
) -> list[Message]:
    """The same text as user and assistant turns, but for the system turns that stay."""
    turns: list[Message] = []
    for index, message in enumerate(messages):
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] == "system" and stays_system(index, message):
            turns.append(message)
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += "\n\n" + message["content"]
        else:
            turns.append({"role": role, "content": message["content"]})
    return turns
