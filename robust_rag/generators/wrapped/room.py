"""Ask a wrapped Ollama model's own server whether it would read the whole of a prompt."""

from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from robust_rag import background
from robust_rag.answer import Message
from robust_rag.generators import ollama
from robust_rag.generators.base import Prompt, Purpose
from robust_rag.generators.wrapped.models import is_ollama

_CLIENT_HEADERS = ("accept", "accept-encoding", "connection", "content-type", "user-agent")


def is_needed(model: object, prompt: Prompt) -> bool:
    return is_ollama(model) and prompt.purpose is not Purpose.CLOSED_BOOK


def start_check(
    client: Any, model: str, prompt: Prompt, options: Mapping[str, Any], think: object
) -> Future[Any]:
    """The future raises `PromptTooLongError`. `client` is the model's `ollama.Client`."""
    http = client._client  # it also has the host and the key that came from the environment
    headers = {name: value for name, value in http.headers.items() if name not in _CLIENT_HEADERS}
    tools = [{"type": "function", "function": tool} for tool in prompt.tools]
    check = ollama.require_room(
        str(http.base_url).rstrip("/"),
        model,
        list(map(_turn, prompt.messages)),
        options=options,
        headers=headers,
        fields={"tools": tools, "think": think},
    )
    return background.submit(check)


def _turn(message: Message) -> dict[str, Any]:
    made = message.get("tool_calls") or ()
    calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in made]
    return {"role": message["role"], "content": message["content"], "tool_calls": calls}
