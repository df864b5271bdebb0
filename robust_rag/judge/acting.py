"""An agent's step: call one of the tools on offer, or else answer."""

import json
import uuid
from dataclasses import replace
from typing import Any

from robust_rag.answer import Answer, Message, ToolCall, Usage, Verdict
from robust_rag.engine.programs import Program
from robust_rag.errors import ModelError
from robust_rag.judge.writer import Writer, discard
from robust_rag.prompts.schemas import Schema
from robust_rag.prompts.toolbox import Toolbox
from robust_rag.settings import Settings

# A small model seldom stops of its own accord. Where it may answer, it must after this many calls
# for one question, or as soon as it repeats one.
_MOST_CALLS = 8
_NAME_TOKENS = 128


class Step:
    def __init__(self, writer: Writer, toolbox: Toolbox) -> None:
        self._writer, self._toolbox = writer, toolbox
        for name in toolbox.tools:  # a bad schema is refused now, and not once its tool is picked
            writer.model.grammars.guide(toolbox.schema(name))

    def or_else(self, answering: Program[Answer], settings: Settings) -> Program[Answer]:
        return (yield from self._call(settings)) or (yield from answering)

    def _call(self, settings: Settings) -> Program[Answer | None]:
        box = self._toolbox
        made = [(call.name, call.arguments) for call in box.made]
        if box.optional and len(made) >= _MOST_CALLS:
            return None
        name = next(iter(box.tools))
        if box.optional or len(box.tools) > 1:
            briefly = replace(settings, max_tokens=_NAME_TOKENS)
            name = (yield from self._write(*box.picking(), briefly))[0]["name"]
        if name not in box.tools:
            return None
        written, usage = yield from self._write(*box.calling(name), settings)
        repeats = made.count((name, written["arguments"]))
        if repeats and box.optional:
            return None
        if repeats > 1:
            raise ModelError(
                f"The model keeps making the same call to {name}. Let it answer, with "
                "tool_choice='auto'."
            )
        call = ToolCall(name, written["arguments"], f"call_{uuid.uuid4().hex}")
        return Answer(
            text="",
            verdict=Verdict.UNCHECKED,
            reason="a tool call",
            tool_calls=(call,),
            usage=usage,
        )

    def _write(
        self, messages: list[Message], schema: Schema, settings: Settings
    ) -> Program[tuple[dict[str, Any], Usage]]:
        model = self._writer.model
        prompt, guide = (
            model.tokenizer.prompt(messages, thinking=False),
            model.grammars.guide(schema),
        )
        reply = yield from self._writer.reply(prompt, settings, discard, guide=guide)
        return json.loads(reply.text), Usage(len(prompt), reply.tokens)
