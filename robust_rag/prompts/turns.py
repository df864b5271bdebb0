"""Check a request's messages, and recover the turns of a flattened prompt."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from robust_rag.answer import Message, Passage, ToolCall
from robust_rag.errors import InputError

_ROLES = ("system", "user", "assistant", "tool")
_PREFIXES = {"System": "system", "Human": "user", "AI": "assistant"}
_STYLES = [
    re.compile(r"^(System|Human|AI):(?: |$)", re.MULTILINE),
    re.compile(r"^(system|user|assistant):(?: |$)", re.MULTILINE),
]


def checked_messages(prompt: str | Sequence[Message]) -> list[Message]:
    """A copy of the prompt as messages."""
    if isinstance(prompt, str):
        return checked_messages([Message(role="user", content=prompt)])
    if not isinstance(prompt, Sequence) or isinstance(prompt, bytes):
        raise InputError(f"The prompt is {kind_of(prompt)}; give a string or a list of messages.")
    if not prompt:
        raise InputError("There are no messages.")
    messages = []
    for number, message in enumerate(prompt, 1):
        if not isinstance(message, Mapping):
            raise InputError(f"Message {number} is {kind_of(message)}; give a role and content.")
        role, content = message.get("role"), _content(message)
        if role not in _ROLES:
            known = ", ".join(_ROLES)
            raise InputError(f"Message {number} has the unknown role {role!r}; use {known}.")
        if not isinstance(content, str):
            raise InputError(f"The content of message {number} is {kind_of(content)}; give text.")
        passages = message.get("passages") or ()
        if not isinstance(passages, list | tuple) or not all(
            isinstance(p, Passage) for p in passages
        ):
            raise InputError(f"The passages of message {number} are not a list of Passages.")
        messages.append(cast(Message, {**message, "content": content}))
    for number, turn in enumerate(messages, 1):
        if calls := turn.get("tool_calls"):
            try:
                turn["tool_calls"] = list(map(_tool_call, calls))
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"The tool_calls of message {number} are not a list of calls, each with a name "
                    "and arguments."
                ) from error
    asked = last_user_turn(messages)
    if not any(m["content"].strip() for m in (messages if asked is None else [messages[asked]])):
        raise InputError("The question or prompt is empty.")
    return messages


def _content(message: Any) -> Any:
    """A turn of tool calls may have none."""
    content = message.get("content")
    return "" if content is None and message.get("tool_calls") else content


def _tool_call(call: Any) -> ToolCall:
    """From our own form, or from that of OpenAI and transformers."""
    if isinstance(call, ToolCall):
        return call
    own = call.get("function", call)
    given = own["arguments"]
    arguments = dict(json.loads(given) if isinstance(given, str) else given)
    return ToolCall(str(own["name"]), arguments, str(call.get("id", "")))


def kind_of(value: object) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"


def last_user_turn(messages: Sequence[Message]) -> int | None:
    return max((at for at, m in enumerate(messages) if m["role"] == "user"), default=None)


def unflatten(messages: list[Message]) -> list[Message]:
    """The turns of a lone "System: ...\\nHuman: ..." prompt; any other prompt as it is."""
    text = messages[0]["content"].replace("\r\n", "\n")
    style = next((style for style in _STYLES if style.match(text)), None)
    if len(messages) > 1 or style is None:
        return messages
    _, *parts = style.split(text)
    turns = [
        Message(role=_PREFIXES.get(prefix, prefix), content=content.strip())
        for prefix, content in zip(parts[::2], parts[1::2], strict=True)
    ]
    return turns[:-1] if turns[1:] and turns[-1] == {"role": "assistant", "content": ""} else turns
