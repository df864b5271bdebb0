"""Refuse a prompt that Ollama would cut.

Ollama drops a long prompt's old turns, and then most of what is left, and reports no error. Only
its native API can be told not to, so a prompt that may not fit is first tried there for one token.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx2
from cachetools import TTLCache

from robust_rag.errors import PromptTooLongError, RobustRAGError, ServerError
from robust_rag.generators import server_errors
from robust_rag.generators.endpoint import Endpoint
from robust_rag.text import encodable

FINGERPRINT = "fp_ollama"
"""The `system_fingerprint` in the replies of Ollama's OpenAI-compatible API."""

_TEMPLATE_TOKENS = 256  # what a chat template may add of its own
_LEAST_ROOM = 16  # tokens, for the reply and for what a thinking switch adds to the prompt
_READ_TIMEOUT = 600


@dataclass(frozen=True)
class _Limits:
    window: int | None
    added_tokens: int
    """At most, by the template and by the Modelfile's own messages."""


# They expire, since the server may be started again with a smaller window.
_limits: TTLCache[str, _Limits] = TTLCache(maxsize=64, ttl=60)


async def require_room(
    host: str | Endpoint,
    model: str,
    messages: Sequence[Mapping[str, Any]],
    *,
    options: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    fields: Mapping[str, Any] | None = None,
    reply_tokens: int = 0,
) -> int | None:
    """Raise `PromptTooLongError` unless the model would read the whole prompt.

    Args:
        host: Ollama's address, with any path prefix and without "/v1".
        options: Those of the real call. With another `num_ctx`, Ollama loads the model anew.
        fields: The real call's other fields that change the prompt: `tools` and `think`.
        reply_tokens: The room that the reply should have.

    Returns:
        The tokens that are left for the reply, or None if they were not counted.
    """
    endpoint = host if isinstance(host, Endpoint) else Endpoint(host, headers=headers)
    options = {name: value for name, value in (options or {}).items() if value is not None}
    limits = await _limits_of(endpoint, model, options)
    prompt = {"messages": list(messages), **(fields or {})}
    most_tokens = len(_encoded(prompt)) + limits.added_tokens  # a token has at least one byte
    if limits.window and most_tokens + reply_tokens <= limits.window:
        return None

    counted = await _count(endpoint, model, prompt, options)
    size = (await _limits_of(endpoint, model, options, fresh=True)).window  # it may have changed
    if counted is None or (size and size - counted < _LEAST_ROOM):
        raise _too_long(model, size)
    return size - counted if size else None


async def _count(
    endpoint: Endpoint, model: str, prompt: Mapping[str, Any], options: Mapping[str, Any]
) -> int | None:
    """The prompt's tokens, or None if it does not fit. The real call reuses this one's KV cache."""
    uncut = {"truncate": False, "shift": False, "options": {**options, "num_predict": 1}}
    try:
        reply = await _call(endpoint, "chat", {"model": model, **prompt, **uncut})
    except PromptTooLongError:
        return None
    return int(reply.get("prompt_eval_count", 0))


async def window(endpoint: Endpoint, model: str) -> int | None:
    return (await _limits_of(endpoint, model, {}, fresh=True)).window


async def _limits_of(
    endpoint: Endpoint, model: str, options: Mapping[str, Any], *, fresh: bool = False
) -> _Limits:
    key = f"{endpoint.url} {model} {options.get('num_ctx')}"
    if not fresh and (known := _limits.get(key)):
        return known
    # A chat with no messages loads the model. Another client may have left it with another window.
    await _call(endpoint, "chat", {"model": model, "messages": [], "options": options})
    shown = await _call(endpoint, "show", {"model": model})
    added = len(_encoded([shown.get("system"), shown.get("messages")])) + _TEMPLATE_TOKENS
    _limits[key] = limits = _Limits(await _running_window(endpoint, model, shown), added)
    return limits


async def _running_window(endpoint: Endpoint, model: str, shown: Mapping[str, Any]) -> int | None:
    """Models with the same weights share a runner, which is listed under the first one's name."""
    running = (await _call(endpoint, "ps")).get("models") or []
    windows: dict[str, int | None] = {own["name"]: own.get("context_length") for own in running}
    for name in (model, f"{model}:latest"):
        if name in windows:
            return windows[name]
    for name, size in windows.items():
        if _weights(await _call(endpoint, "show", {"model": name})) == _weights(shown):
            return size
    return None


def _weights(shown: Mapping[str, Any]) -> list[str]:
    return [line for line in shown.get("modelfile", "").splitlines() if line.startswith("FROM ")]


async def _call(
    endpoint: Endpoint, path: str, body: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    method = "GET" if body is None else "POST"
    content = None if body is None else _encoded({**body, "stream": False})
    failure: RobustRAGError
    try:
        async with endpoint.http_client(_READ_TIMEOUT) as client:
            response = await client.request(method, f"{endpoint.url}/api/{path}", content=content)
        if response.is_success:
            return dict(response.json())
        failure = server_errors.from_response(endpoint, response)
    except httpx2.HTTPError as error:
        failure = server_errors.from_transport(endpoint, error)
    except (ValueError, TypeError):
        failure = server_errors.not_the_api(endpoint)
    if isinstance(failure, ServerError):
        failure = ServerError(
            f"Ollama's /api/{path} is needed to tell whether it would cut the prompt. {failure}"
        )
    raise failure


def _encoded(value: Any) -> bytes:
    return encodable(json.dumps(value, ensure_ascii=False, default=str)).encode()


def _too_long(model: str, window: int | None) -> PromptTooLongError:
    size = f" of {window} tokens" if window else ""
    return PromptTooLongError(
        f"The prompt does not fit Ollama's window{size} for {model}, and Ollama would cut it in "
        "silence. Send fewer passages, or raise the window: start `ollama serve` with a larger "
        "OLLAMA_CONTEXT_LENGTH, or set num_ctx in the Modelfile or on a wrapped model."
    )
