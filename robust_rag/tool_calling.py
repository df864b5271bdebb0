"""An agent's step: the model calls one of the tools on offer, or else answers.

A server or a framework's model is given the tools in its own form. The local engine is asked by
prompts of ours, which any chat template can carry: first to pick a tool, and then to call it.
"""

import json
import uuid
from collections.abc import Callable
from dataclasses import replace

from robust_rag.answer import Message, ToolCall
from robust_rag.errors import ModelError
from robust_rag.generators import Completion, Generator, Prompt, Session
from robust_rag.prompts.toolbox import Toolbox

# A small model seldom stops of its own accord. Where it may answer, it must after this many calls
# for one question, or as soon as it repeats one.
_MOST_CALLS = 8
_NAME_TOKENS = 128


def validate(generator: Generator, toolbox: Toolbox) -> None:
    """Refuse a bad schema now, and not once its tool is picked."""
    if not generator.calls_tools:
        for name in toolbox.tools:
            turns = [Message(role="user", content=name)]
            generator.validate(Prompt(turns, schema=toolbox.schema(name)))


async def offer(
    session: Session, toolbox: Toolbox, reply: Prompt, on_text: Callable[[str], None] | None
) -> Completion | None:
    """Returns a call, or a reply, or None if the model wants no tool and has yet to reply."""
    if not session.generator.calls_tools:
        return await _call_by_schema(session, toolbox, replace(reply, stop=()))
    tools = [
        {"name": name, "description": tool.description, "parameters": tool.parameters}
        for name, tool in toolbox.tools.items()
    ]
    choice = "auto" if toolbox.optional else "required"
    return await session.complete(replace(reply, tools=tools, tool_choice=choice), on_text)


async def _call_by_schema(session: Session, toolbox: Toolbox, base: Prompt) -> Completion | None:
    made = [(call.name, call.arguments) for call in toolbox.made]
    if toolbox.optional and (len(made) >= _MOST_CALLS or toolbox.is_small_talk):
        return None

    if toolbox.needs_retrieval:  # left to choose, a small model skips it half the time
        toolbox = replace(toolbox, optional=False)

    name = next(iter(toolbox.tools))
    if toolbox.optional or len(toolbox.tools) > 1:
        messages, schema = toolbox.picking()
        picking = replace(base, messages=messages, schema=schema, max_tokens=_NAME_TOKENS)
        name = json.loads((await session.complete(picking)).text)["name"]
    if name not in toolbox.tools:
        return None

    messages, schema = toolbox.calling(name)
    written = await session.complete(replace(base, messages=messages, schema=schema))
    arguments = json.loads(written.text)["arguments"]
    repeats = made.count((name, arguments))
    if repeats and toolbox.optional:
        return None
    if repeats > 1:
        raise ModelError(
            f"The model keeps making the same call to {name}. Let it answer, with "
            "tool_choice='auto'."
        )
    call = ToolCall(name, arguments, f"call_{uuid.uuid4().hex}")
    return replace(written, text="", tool_calls=(call,))
