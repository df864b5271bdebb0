"""What a server's failure means, and what to do about it.

Raise these errors outside the `except` block. The client's own error holds the server's words,
which may repeat a key, so it must not be in the chain.
"""

import re
from typing import Any

import httpx2

from robust_rag.errors import PromptTooLongError, RobustRAGError, ServerError
from robust_rag.generators.endpoint import Endpoint

_TOO_LONG = re.compile(
    r"exceed_context_size|context_length_exceeded|maximum (context|model) length"
    r"|exceeds? (the )?(available |model's )?context|context length is only|prompt is too long",
    re.IGNORECASE,
)
_MASKED_KEY = re.compile(r"[\w-]*\*{4,}[\w-]*")  # OpenAI repeats the two ends of a wrong key
_LONGEST_QUOTE = 400
_KEY_ADVICE = ("refused the key", "Check api_key.")
_BUSY_ADVICE = ("is overloaded or not ready", "Try again later, or raise max_retries.")
_ADVICE = {
    401: _KEY_ADVICE,
    403: _KEY_ADVICE,
    404: (
        "has no such path or model",
        "Check the model's name, and base_url, which usually ends in /v1.",
    ),
    405: ("has no such path", "Check base_url, which usually ends in /v1."),
    429: (
        "reports a rate limit or a spent quota",
        "Send fewer calls at once, raise max_retries, or check the account.",
    ),
    502: _BUSY_ADVICE,
    503: _BUSY_ADVICE,
    504: _BUSY_ADVICE,
    529: _BUSY_ADVICE,
}


class BadRequestError(ServerError):
    """A server does not take something in a request, such as one of its fields."""


def from_response(endpoint: Endpoint, response: httpx2.Response) -> RobustRAGError:
    """For a response whose status is not success."""
    status, server = response.status_code, f"The server at {endpoint.url}"
    if 300 <= status < 400:
        target = _quote(endpoint, response.headers.get("location", "").partition("?")[0])
        return ServerError(
            f"{server} redirects to {target} (HTTP {status}). Redirects are not followed; if you "
            "trust that address, use it in base_url."
        )
    try:
        said = _quote(endpoint, _message(response.json()))
    except ValueError:
        said = _quote(endpoint, response.text)
    if status == 413 or (status in (400, 422) and _TOO_LONG.search(response.text)):
        return _too_long(endpoint, said)
    if status in (400, 422):
        return BadRequestError(f"{server} refused the request (HTTP {status}): {said}")
    cause, advice = _ADVICE.get(status, ("failed", "See its log."))
    return ServerError(f"{server} {cause} (HTTP {status}): {said}. {advice}")


def from_event(endpoint: Endpoint, error: Any) -> RobustRAGError:
    """For an error that comes in place of a reply or a chunk, under the status of success."""
    said = _quote(endpoint, _message(error))
    if _TOO_LONG.search(str(error)):
        return _too_long(endpoint, said)
    return ServerError(f"The server at {endpoint.url} broke off its reply: {said}")


def from_transport(endpoint: Endpoint, error: BaseException) -> ServerError:
    server = f"The server at {endpoint.url}"
    cause = _quote(endpoint, str(error) or type(error).__name__)
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return ServerError(f"{server} cannot be reached: {cause}. Start it, or check base_url.")
    if isinstance(error, httpx2.TimeoutException):
        return ServerError(f"{server} did not answer in time. It may be overloaded.")
    return ServerError(f"{server} broke off its reply: {cause}. See its log.")


def not_the_api(endpoint: Endpoint) -> ServerError:
    return ServerError(
        f"The reply from {endpoint.url} is not in the form of the chat API. Check base_url, which "
        "usually ends in /v1."
    )


def _too_long(endpoint: Endpoint, said: str) -> PromptTooLongError:
    return PromptTooLongError(
        f"The prompt is too long for the model at {endpoint.url}: {said}. Send fewer or shorter "
        "passages, lower max_tokens, or start the server with a larger window."
    )


def _message(body: Any) -> str:
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict) or not error.get("message"):
        return str(error)
    message, field = str(error["message"]), str(error.get("param") or "")
    return message if field in message else f"{field}: {message}"


def _quote(endpoint: Endpoint, text: str) -> str:
    words = " ".join(endpoint.redact(text).split())
    return repr(_MASKED_KEY.sub("***", words[:_LONGEST_QUOTE]))
