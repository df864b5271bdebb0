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


def is_from_ollama(metadata: Mapping[str, Any]) -> bool:
    """Whether the reply to an OpenAI client came from Ollama."""
    return bool(metadata.get("system_fingerprint") == ollama.FINGERPRINT)


def start_check(
    client: Any, model: str, prompt: Prompt, options: Mapping[str, Any], think: object
) -> Future[Any]:
    """The future raises `PromptTooLongError`. `client` is the model's `ollama.Client`."""
    http = client._client  # it also has the host and the key that came from the environment
    headers = {name: value for name, value in http.headers.items() if name not in _CLIENT_HEADERS}
    fields = {"think": think}
    check = _require_room(str(http.base_url), headers, model, prompt, options, fields)
    return background.submit(check)


async def require_behind(client: Any, model: str, prompt: Prompt) -> None:
    """For an `openai.OpenAI` client whose server has turned out to be Ollama."""
    host = str(client.base_url).removesuffix("/").removesuffix("/v1")
    headers = {**client.auth_headers, **client._custom_headers}
    await _require_room(host, headers, model, prompt, {}, {})


async def _require_room(
    host: str,
    headers: Mapping[str, str],
    model: str,
    prompt: Prompt,
    options: Mapping[str, Any],
    fields: Mapping[str, Any],
) -> None:
    tools = [{"type": "function", "function": tool} for tool in prompt.tools]
    await ollama.require_room(
        host.rstrip("/"),
        model,
        list(map(_turn, prompt.messages)),
        options=options,
        headers=headers,
        fields={"tools": tools, **fields},
    )


def _turn(message: Message) -> dict[str, Any]:
    made = message.get("tool_calls") or ()
    calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in made]
    return {"role": message["role"], "content": message["content"], "tool_calls": calls}
