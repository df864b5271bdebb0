"""A server's address and credentials, which go to that server and appear nowhere else."""

import os
from base64 import b64encode
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import httpx2

from robust_rag.errors import InputError

_OPENAI = ("https", "api.openai.com", None)
_SHORTEST_QUERY_SECRET = 4  # a value such as "1" would blot out half of a message


class Endpoint:
    def __init__(
        self, url: str, api_key: Any = None, headers: Mapping[str, str] | None = None
    ) -> None:
        parsed = _checked_url(url)
        self.url = str(parsed.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        """Without a user, a password or a query, so that it may be shown."""
        self.is_openai = (parsed.scheme, parsed.host, parsed.port) == _OPENAI
        self.headers = dict(headers or {})
        self._query = parsed.query

        key = _checked_key(api_key)
        if self.is_openai and not key:
            key = _checked_key(os.environ.get("OPENAI_API_KEY"))
        if key and parsed.userinfo:
            raise InputError("base_url holds a user or password, and there is a key; give one.")
        if key:
            self.headers["Authorization"] = f"Bearer {key}"
        elif parsed.userinfo:
            login = b64encode(f"{parsed.username}:{parsed.password}".encode()).decode()
            self.headers["Authorization"] = f"Basic {login}"

        values = [pair.split("=", 1)[-1] for pair in parsed.query.decode().split("&")]
        secrets = [value for value in values if len(value) >= _SHORTEST_QUERY_SECRET]
        secrets += [unquote(secret) for secret in secrets]
        secrets += [parsed.password or parsed.username]
        secrets += [value.rpartition(" ")[2] for value in self.headers.values()]
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def beside(self, url: str) -> "Endpoint":
        """Another path on the same server, with the same credentials."""
        other = Endpoint(url, headers=self.headers)
        other._query, other._secrets = self._query, self._secrets
        return other

    def redact(self, text: str) -> str:
        """A server may repeat a key in its error message."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def http_client(self, read_timeout: float) -> httpx2.AsyncClient:
        """It follows no redirect, which could take the prompt or the key to another host."""
        return httpx2.AsyncClient(
            timeout=httpx2.Timeout(read_timeout, connect=10),
            follow_redirects=False,
            event_hooks={"request": [self._sign]},
        )

    async def _sign(self, request: httpx2.Request) -> None:
        if not self.is_openai:  # the openai client adds headers from the environment
            own = {
                "Host": request.url.netloc.decode(),
                "User-Agent": "robust-rag",
                "Content-Type": "application/json",
                "Content-Length": str(len(request.content)),
            }
            request.headers = httpx2.Headers(own)
        request.headers.update(self.headers)
        if self._query:
            request.url = _UrlWithHiddenQuery(request.url.copy_with(query=self._query))


class _UrlWithHiddenQuery(httpx2.URL):
    """httpx2 logs the URL of every request."""

    def __str__(self) -> str:
        return super().__str__().partition("?")[0]

    __repr__ = __str__


def _checked_url(url: object) -> httpx2.URL:
    """The error does not quote the URL, since it may hold a password."""
    try:
        parsed = httpx2.URL(url.strip()) if isinstance(url, str) else None
    except (httpx2.InvalidURL, UnicodeError):
        parsed = None
    if parsed and parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16:
        return parsed
    raise InputError(
        "base_url is not an address that starts with http:// or https://; use one such as "
        "'http://localhost:11434/v1'."
    )


def _checked_key(key: Any) -> str:
    if hasattr(key, "get_secret_value"):
        key = key.get_secret_value()
    if not isinstance(key, str | None):
        raise InputError(f"api_key is of type {type(key).__name__}; give a string.")
    if key and not (key.isascii() and key.isprintable() and key == key.strip()):
        raise InputError(
            "The API key has a line break, a space at an end or a character outside ASCII, so it "
            "cannot be sent. Check how it was copied."
        )
    return key or ""
