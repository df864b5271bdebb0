"""LlamaIndex's tools and tool calls to the core's, and back."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata

from robust_rag.answer import ToolCall
from robust_rag.errors import InputError


@dataclass
class _Described(ToolMetadata):
    """For a tool whose parameters are a JSON schema, and not a class."""

    parameters: Mapping[str, Any] = field(default_factory=dict)

    def get_parameters_dict(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self.parameters))  # some LLMs write to it


def description(tool: BaseTool) -> dict[str, Any]:
    about = tool.metadata
    parameters = about.get_parameters_dict()
    return {"name": about.get_name(), "description": about.description, "parameters": parameters}


def described_tool(tool: Mapping[str, Any]) -> BaseTool:
    """To show to a wrapped LLM. The agent calls its own tool, and nothing calls this one."""
    metadata = _Described(tool["description"], tool["name"], parameters=tool["parameters"])
    return FunctionTool(lambda: None, metadata)


def choice(given: object, *, required: bool) -> object:
    """The core's `tool_choice`, from LlamaIndex's two arguments."""
    match given:
        case {"function": {"name": name}} | {"name": name}:
            return name
        case "any":
            return "required"
    return given or ("required" if required else "auto")


def calls_in(message: ChatMessage) -> list[ToolCall]:
    blocks = [block for block in message.blocks if isinstance(block, ToolCallBlock)]
    return [ToolCall(b.tool_name, _arguments(b), b.tool_call_id or b.tool_name) for b in blocks]


def call_blocks(calls: Sequence[ToolCall]) -> list[ToolCallBlock]:
    return [
        ToolCallBlock(tool_call_id=call.id, tool_name=call.name, tool_kwargs=call.arguments)
        for call in calls
    ]


def _arguments(block: ToolCallBlock) -> dict[str, Any]:
    if not isinstance(given := block.tool_kwargs, str):
        return given
    try:
        return dict(json.loads(given or "{}"))
    except (TypeError, ValueError) as error:
        raise InputError(f"The arguments for {block.tool_name} are not JSON: {given!r}.") from error
