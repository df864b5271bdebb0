"""The tools on offer, and the two prompts of a call: one to pick a tool, one for its arguments.

They have one form for every model. Chat templates differ in theirs, and many have none.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robust_rag.answer import Message, ToolCall
from robust_rag.errors import InputError
from robust_rag.prompts.questions import is_small_talk
from robust_rag.prompts.schemas import DEFINITIONS, Schema, checked_schema, closed, written
from robust_rag.prompts.tool_turns import as_text, results_in, this_turn
from robust_rag.prompts.turns import kind_of, last_user_turn

NO_TOOL = "reply"
_PICK = f'Name the tool that the request needs next, or "{NO_TOOL}" if it needs no more.'
_EXAMPLE_TOOLS = (
    "Tools:\n- find_fares: Find train fares.\n- look_up: Look facts up in the handbook."
)
_EXAMPLES = (
    ("What does a ticket to Rome cost?\nNo results yet.", "find_fares"),
    ("Good morning!\nNo results yet.", NO_TOOL),
    ("What does a ticket to Rome cost?\nResult of find_fares: 80 euros.", NO_TOOL),
    ("Who founded the company?\nNo results yet.", "look_up"),
)
_CALL = "Call this tool in JSON, and fill its arguments in from what the user says:"


@dataclass(frozen=True)
class Tool:
    description: str
    parameters: Schema


@dataclass(frozen=True)
class Toolbox:
    messages: list[Message]
    tools: dict[str, Tool]
    """By name; those that may be called."""
    optional: bool
    retrievers: Sequence[str] = ()
    """The names of the tools whose results are checked."""

    @property
    def needs_retrieval(self) -> bool:
        """Whether a question has just been asked, and every tool is a retriever."""
        last = self.messages[-1]
        is_question = last["role"] == "user" and last["content"].rstrip().endswith("?")
        all_retrieve = self.tools.keys() <= set(self.retrievers)
        return is_question and all_retrieve and not is_small_talk(last["content"])

    @property
    def made(self) -> list[ToolCall]:
        """The calls since the user last spoke."""
        return [call for turn in this_turn(self.messages) for call in turn.get("tool_calls") or ()]

    @property
    def is_small_talk(self) -> bool:
        """At the start alone, since a later "Yes, please" may ask for a call."""
        asked = last_user_turn(self.messages)
        first = all(turn["role"] == "system" for turn in self.messages[:asked])
        return asked is not None and first and is_small_talk(self.messages[asked]["content"])

    @property
    def no_tool(self) -> str:
        name = NO_TOOL
        while name in self.tools:
            name += "_"
        return name

    def picking(self) -> tuple[list[Message], Schema]:
        since = this_turn(self.messages)
        *before, asked = as_text(self.messages[: len(self.messages) - len(since)]) or [_user("")]
        lines = ["Tools:"]
        lines += [f"- {name}: {' '.join(t.description.split())}" for name, t in self.tools.items()]
        lines += [
            f"{t['role'].capitalize()}: {t['content']}" for t in before if t["role"] != "system"
        ]
        lines.append(f"Request: {asked['content']}")
        lines += results_in(since) or ["No results yet."]
        turns = [_system(before, _PICK.replace(NO_TOOL, self.no_tool))]
        for request, name in _EXAMPLES:
            named = json.dumps({"name": self.no_tool if name == NO_TOOL else name})
            turns += [_user(f"{_EXAMPLE_TOOLS}\nRequest: {request}")]
            turns += [Message(role="assistant", content=named)]
        names = [*self.tools, *([self.no_tool] if self.optional else [])]
        return [*turns, _user("\n".join(lines))], _object(name={"enum": names})

    def calling(self, name: str) -> tuple[list[Message], Schema]:
        tool, turns = self.tools[name], as_text(self.messages)
        described = (
            f"{name}\nWhat it does: {tool.description}\nIt takes: {written(tool.parameters)}"
        )
        system = _system(turns, f"{_CALL}\n{described}")
        return [system, *(turn for turn in turns if turn["role"] != "system")], self.schema(name)

    def schema(self, name: str) -> Schema:
        parameters = closed(
            {"type": "object"} | (self.tools[name].parameters or {"properties": {}})
        )
        at_root = {key: parameters.pop(key) for key in DEFINITIONS if key in parameters}
        return _object(name={"const": name}, arguments=parameters) | at_root


def toolbox(
    messages: list[Message], tools: object, choice: object, retrievers: Sequence[str] = ()
) -> Toolbox | None:
    """None if no tool is to be called."""
    if not isinstance(tools, list | tuple):
        raise InputError(f"`tools` is {kind_of(tools)}; give a list of them.")
    offered = dict(map(_checked_tool, tools))
    if len(offered) < len(tools):
        raise InputError("Two tools have the same name.")
    known = ["auto", "none", *(["required"] if offered else []), *offered]
    if choice not in known:
        raise InputError(f"tool_choice is {choice!r}; use one of {', '.join(known)}.")
    if choice == "none" or not offered:
        return None
    if choice not in ("auto", "required"):
        offered = {str(choice): offered[str(choice)]}
    return Toolbox(messages, offered, choice == "auto", retrievers)


def _checked_tool(tool: Any) -> tuple[str, Tool]:
    own = tool.get("function", tool) if isinstance(tool, Mapping) else None
    if not isinstance(own, Mapping) or not isinstance(name := own.get("name"), str):
        raise InputError("A tool is a dict with a name, a description and a schema of parameters.")
    parameters = checked_schema(own.get("parameters") or {}, f"The schema of {name}")
    return name, Tool(str(own.get("description") or ""), parameters)


def _system(turns: Sequence[Message], ours: str) -> Message:
    theirs = (turn["content"] for turn in turns if turn["role"] == "system")
    return Message(role="system", content="\n\n".join([*theirs, ours]))


def _user(content: str) -> Message:
    return Message(role="user", content=content)


def _object(**properties: Schema) -> Schema:
    return closed({"type": "object", "properties": properties, "required": list(properties)})
