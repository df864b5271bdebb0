"""Tool calls and their results in a conversation: as plain turns, and as retrieved passages."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from robust_rag.answer import Message, Passage
from robust_rag.limits import MAX_PASSAGES
from robust_rag.prompts.passages import split_context
from robust_rag.prompts.turns import last_user_turn


@dataclass(frozen=True)
class Retrieval:
    messages: list[Message]
    """Up to the question, without the tools' turns."""
    text: str
    passages: list[Passage]
    listed: bool


def retrieval(messages: list[Message], retrievers: Sequence[str]) -> Retrieval | None:
    """What the tools have given since the user last spoke, if they are all retrievers."""
    since = this_turn(messages)
    results = [turn for turn in since if turn["role"] == "tool"]
    if not results or since[-1]["role"] != "tool" or len(since) == len(messages):
        return None
    if any(turn.get("name") not in retrievers for turn in results):
        return None
    distinct = {turn["content"]: turn for turn in results}
    found = (_listed(turn) or split_context(text) for text, turn in distinct.items())
    return Retrieval(
        [turn for turn in messages[: -len(since)] if not _is_tools(turn)],
        "\n\n".join(distinct),
        [passage for passages in found for passage in passages],
        listed=all(map(_listed, results)),
    )


def _listed(result: Message) -> Sequence[Passage]:
    """None if the tool has kept any of their text from the model, since a notice may quote it."""
    passages = result.get("passages") or ()
    shown = len(passages) <= MAX_PASSAGES and all(p.text in result["content"] for p in passages)
    return passages if shown else ()


def as_text(messages: Sequence[Message]) -> list[Message]:
    """Results go above the user's words that led to them, as context does. A small model that is
    shown its calls as turns of its own replies with another."""
    turns: list[Message] = []
    for is_tools, group in groupby(messages, _is_tools):
        exchange = list(group)
        if not is_tools:
            turns += [Message(role=turn["role"], content=turn["content"]) for turn in exchange]
            continue
        parts = results_in(exchange)
        parts += [turns.pop()["content"]] if turns and turns[-1]["role"] == "user" else []
        turns.append(Message(role="user", content="\n\n".join(parts)))
    return turns


def results_in(exchange: Sequence[Message]) -> list[str]:
    """Each with its tool's name and the call's arguments."""
    given = {
        call.id: f" {json.dumps(call.arguments, ensure_ascii=False, default=str)}"
        for turn in exchange
        for call in turn.get("tool_calls") or ()
        if call.id and call.arguments
    }
    return [
        f"Result of {turn.get('name') or 'the tool'}{given.get(turn.get('tool_call_id', ''), '')}: "
        + turn["content"]
        for turn in exchange
        if turn["role"] == "tool"
    ]


def this_turn(messages: list[Message]) -> list[Message]:
    asked = last_user_turn(messages)
    return messages if asked is None else messages[asked + 1 :]


def _is_tools(turn: Message) -> bool:
    return turn["role"] == "tool" or bool(turn.get("tool_calls"))
