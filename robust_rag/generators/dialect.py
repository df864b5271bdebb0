"""Write a prompt as the body of a chat request, in the fields that one server takes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robust_rag.answer import Message, ToolCall
from robust_rag.generators.base import Prompt
from robust_rag.generators.turns import portable
from robust_rag.prompts import schemas
from robust_rag.text import encodable

_THINKING_TOKENS = 2048
"""What the check's short calls get on top, from a model that cannot stop thinking."""
_MOST_STOPS = 4  # OpenAI's limit


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How one model on one server is asked."""

    template_kwargs: Mapping[str, Any]
    """The user's own, which are always sent."""
    enable_thinking: bool | None
    """The chat template's switch, or None if the server does not take it."""
    efforts: tuple[str, ...]
    """The values of `reasoning_effort` that were not refused. The first is sent."""
    limit_field: str = "max_tokens"
    refused: frozenset[str] = frozenset()
    """The optional fields that are left out."""
    thinks: bool = False
    """Whether the model may think when it is asked in this way."""
    tries_stops: bool = False
    """Stops are sent with any prompt, to find whether they are refused."""

    def body(self, model: str, prompt: Prompt) -> dict[str, Any]:
        template_kwargs = dict(self.template_kwargs)
        if self.enable_thinking is not None:
            template_kwargs["enable_thinking"] = self.enable_thinking
        fields = {
            "model": model,
            "messages": _messages(prompt),
            self.limit_field: self._limit(prompt),
            "temperature": prompt.temperature,
            "seed": prompt.seed,
            "stop": self._stops(prompt) or None,
            "logprobs": prompt.logprobs or None,
            "reasoning_effort": self.efforts[0] if self.efforts else None,
            "chat_template_kwargs": template_kwargs or None,
        }
        if prompt.prefill and "continue_final_message" not in self.refused:  # for vLLM
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
        if prompt.schema is not None:
            named = {"name": "reply", "schema": schemas.closed(dict(prompt.schema))}
            fields["response_format"] = {"type": "json_schema", "json_schema": named}
        if prompt.tools:
            fields |= {"tools": list(map(_tool, prompt.tools)), "tool_choice": prompt.tool_choice}
        sent = {k: value for k, value in fields.items() if value is not None}
        sent = {k: value for k, value in sent.items() if k not in self.refused}
        return dict(json.loads(encodable(_json(sent))))

    def _limit(self, prompt: Prompt) -> int | None:
        if prompt.max_tokens is not None and self.thinks and not prompt.purpose.is_shown:
            return prompt.max_tokens + _THINKING_TOKENS
        return prompt.max_tokens

    def _stops(self, prompt: Prompt) -> list[str]:
        """Those that the server may apply. All of them are applied to what it sends back.

        A server would stop inside thinking or a tool call, and drop the stop's log-probability.
        """
        harmful = self.thinks or prompt.tools or prompt.logprobs
        return [] if harmful and not self.tries_stops else list(prompt.stop[:_MOST_STOPS])


def _messages(prompt: Prompt) -> list[dict[str, Any]]:
    """Servers demand an id on each call and result, so missing ones are made up and paired."""
    turns: list[dict[str, Any]] = []
    unanswered: dict[str, str] = {}  # the tools' names, by the ids of the calls
    for message in portable(prompt.messages):
        turn: dict[str, Any] = {"role": message["role"], "content": message["content"]}
        if calls := message.get("tool_calls"):
            turn["tool_calls"] = _calls(calls, len(turns))
            unanswered = {call["id"]: call["function"]["name"] for call in turn["tool_calls"]}
        elif message["role"] == "tool":
            if call_id := message.get("tool_call_id") or _call_for(message, unanswered):
                turn["tool_call_id"] = call_id
                unanswered.pop(call_id, None)
            else:  # a result that follows no call would be refused
                turn["role"] = "user"
        turns.append(turn)
    if prompt.prefill:
        turns.append({"role": "assistant", "content": prompt.prefill})
    return turns


def _calls(calls: Sequence[ToolCall], turn: int) -> list[dict[str, Any]]:
    return [
        {
            "id": call.id or f"c{turn:05}{number:03}",  # Mistral's template wants nine characters
            "type": "function",
            "function": {"name": call.name, "arguments": _json(call.arguments)},
        }
        for number, call in enumerate(calls)
    ]


def _call_for(result: Message, unanswered: Mapping[str, str]) -> str | None:
    """The first call to the result's tool, or else the first call."""
    named = [call_id for call_id, name in unanswered.items() if name == result.get("name")]
    return next(iter(named or unanswered), None)


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}, **tool["parameters"]}
    return {"type": "function", "function": {**tool, "parameters": parameters}}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
