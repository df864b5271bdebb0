"""Calls through the official `openai` client, which retries them, with its errors made ours."""

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator
from typing import Any

import httpx2
import openai

from robust_rag.errors import RobustRAGError
from robust_rag.generators import server_errors
from robust_rag.generators.endpoint import Endpoint
from robust_rag.generators.replies import Event

_CHAT = "/chat/completions"
_FAILURES = (openai.APIError, httpx2.HTTPError, ValueError)  # the last is for bad JSON


class Connection:
    def __init__(self, endpoint: Endpoint, max_retries: int, read_timeout: float) -> None:
        self._endpoint = endpoint
        self._max_retries = max_retries
        self._read_timeout = read_timeout
        self._clients: dict[asyncio.AbstractEventLoop, openai.AsyncOpenAI] = {}

    async def whole(self, body: dict[str, Any]) -> Event:
        try:
            return self._event(await self._client().post(_CHAT, body=body, cast_to=object))
        except _FAILURES as error:
            failure = self._explain(error)
        raise failure

    async def stream(self, body: dict[str, Any]) -> AsyncGenerator[Event, None]:
        """Closing it closes the connection, which stops the server's work."""
        body = {**body, "stream": True, "stream_options": {"include_usage": True}}
        try:
            chunks = await self._client().post(
                _CHAT, body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
            )
            async with chunks:
                async for chunk in chunks:
                    yield self._event(chunk)
        except _FAILURES as error:
            failure = self._explain(error)
        else:
            return
        raise failure

    async def models(self) -> list[dict[str, Any]]:
        """The server's list of models, which is empty if it gives none."""
        try:
            listing = await self._client().get("/models", cast_to=object)
        except _FAILURES:
            return []
        models = listing.get("data") if isinstance(listing, dict) else None
        return [own for own in models if isinstance(own, dict)] if isinstance(models, list) else []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._endpoint, self._max_retries, self._read_timeout)

    def _client(self) -> openai.AsyncOpenAI:
        """One for each event loop, so that a forked child leaves its parent's sockets alone."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients[loop] = client = openai.AsyncOpenAI(
                base_url=self._endpoint.url,
                api_key="none",  # the endpoint adds the real one
                max_retries=self._max_retries,
                http_client=self._endpoint.http_client(self._read_timeout),
            )
            weakref.finalize(self, _close, client, loop, os.getpid()).atexit = False
        return self._clients[loop]

    def _event(self, data: object) -> Event:
        if isinstance(data, dict) and data.get("error"):
            raise server_errors.from_event(self._endpoint, data["error"])
        return Event.model_validate(data)

    def _explain(self, error: Exception) -> RobustRAGError:
        if isinstance(error, openai.APIStatusError):
            return server_errors.from_response(self._endpoint, error.response)
        if isinstance(error, openai.APIConnectionError | httpx2.HTTPError):
            cause = error.__cause__ if isinstance(error, openai.APIError) else error
            return server_errors.from_transport(self._endpoint, cause or error)
        if isinstance(error, openai.APIError):
            return server_errors.from_event(self._endpoint, error.body)
        return server_errors.not_the_api(self._endpoint)


def _close(client: openai.AsyncOpenAI, loop: asyncio.AbstractEventLoop, process: int) -> None:
    if process == os.getpid() and loop.is_running():
        asyncio.run_coroutine_threadsafe(client.close(), loop)
