"""The generator for a model behind an OpenAI-compatible server."""

import asyncio
import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from robust_rag.errors import InputError, ServerError
from robust_rag.generators import ollama, probing
from robust_rag.generators.base import Completion, Generator, Prompt, Purpose
from robust_rag.generators.connection import Connection
from robust_rag.generators.dialect import Dialect
from robust_rag.generators.endpoint import Endpoint
from robust_rag.generators.replies import Reply
from robust_rag.settings import Settings

_LOAD_TIMEOUT = 300  # seconds; the first call may make the server load the model
_READ_TIMEOUT = 600


class OpenAIGenerator(Generator):
    calls_tools = True

    def __init__(self, settings: Settings) -> None:
        """It makes no call until it is loaded."""
        if settings.base_url is None:
            raise InputError("A model on a server needs base_url.")
        self.name = settings.model
        self._endpoint = Endpoint(settings.base_url, settings.api_key)
        read_timeout = max(settings.timeout or 0, _READ_TIMEOUT)
        self._connection = Connection(self._endpoint, settings.max_retries, read_timeout)
        self._checks = settings.method != "plain"
        self._template_kwargs = dict(settings.chat_template_kwargs or {})
        self._may_think = settings.thinking or bool(self._template_kwargs.get("enable_thinking"))
        self._dialects: dict[bool, Dialect] = {}
        """By whether thinking is wanted. It is empty until a load has succeeded."""
        self._ollama: Endpoint | None = None

    async def load(self) -> None:
        if self._dialects:
            return
        try:
            async with asyncio.timeout(_LOAD_TIMEOUT):
                await self._probe()
        except TimeoutError:
            raise ServerError(
                f"The server at {self._endpoint.url} did not answer its first short calls within "
                f"{_LOAD_TIMEOUT} s. It may be overloaded, or still loading the model."
            ) from None

    async def complete(self, prompt: Prompt) -> Completion:
        reply = await self._whole(prompt, await self._body(prompt))
        return self._completion(prompt, reply)

    async def stream(self, prompt: Prompt) -> AsyncGenerator[str | Completion, None]:
        reply = Reply(prompt, self._endpoint.url)
        async with aclosing(self._connection.stream(await self._body(prompt))) as events:
            async for event in events:
                if piece := reply.add(event):
                    yield piece
                if reply.is_stopped:
                    break
        if piece := reply.end():
            yield piece
        yield self._completion(prompt, reply)

    def identity(self) -> dict[str, Any]:
        return {"model": self.name, "base_url": self._endpoint.url}

    async def _probe(self) -> None:
        quiet = Dialect(
            template_kwargs=self._template_kwargs, enable_thinking=False, efforts=("none", "low")
        )
        quiet, greedy = await probing.negotiate(self._ask, quiet, logprobs=self._checks)
        if self._checks:
            quiet, self.capabilities = await probing.find_capabilities(self._ask, quiet, greedy)

        thinking = quiet
        if self._may_think:  # a server may refuse other fields once its model thinks
            switch = None if quiet.enable_thinking is None else True
            thinking = replace(quiet, enable_thinking=switch, efforts=("medium",))
            thinking, _ = await probing.negotiate(self._ask, thinking, logprobs=False)
            thinking = replace(thinking, thinks=True)

        if greedy.fingerprint == ollama.FINGERPRINT:
            self._ollama = self._endpoint.beside(self._endpoint.url.removesuffix("/v1"))
            self.window = await ollama.window(self._ollama, self.name)
        elif not self._endpoint.is_openai:  # OpenAI does not tell
            self.window = _listed_window(await self._connection.models(), self.name)
        self._dialects = {False: quiet, True: thinking}

    async def _ask(self, dialect: Dialect, prompt: Prompt) -> Reply:
        return await self._whole(prompt, dialect.body(self.name, prompt))

    async def _whole(self, prompt: Prompt, body: dict[str, Any]) -> Reply:
        last = body["messages"][-1]  # llama-server repeats a turn that it continues
        repeated = last["content"] if last["role"] == "assistant" else ""
        reply = Reply(prompt, self._endpoint.url)
        reply.add(await self._connection.whole(body), repeated=repeated)
        reply.end()
        return reply

    async def _body(self, prompt: Prompt) -> dict[str, Any]:
        await self.load()
        dialect = self._dialects[prompt.purpose is Purpose.REPLY and not prompt.prefill]
        body = dialect.body(self.name, prompt)
        if self._ollama:
            await self._fit_to_ollama(self._ollama, body)
        return body

    async def _fit_to_ollama(self, endpoint: Endpoint, body: dict[str, Any]) -> None:
        """Ollama would also forget the start of the prompt to go on with a reply."""
        fields = {"tools": body["tools"]} if "tools" in body else {}
        if body.get("reasoning_effort") == "none":
            fields["think"] = False
        limit = body.get("max_tokens")
        messages = list(map(_native_message, body["messages"]))
        room = await ollama.require_room(
            endpoint, self.name, messages, fields=fields, reply_tokens=limit or 0
        )
        if room is not None:
            body["max_tokens"] = min(limit or room, room)

    def _completion(self, prompt: Prompt, reply: Reply) -> Completion:
        """The counts are estimated if the server gave none, as when we end its stream at a stop."""
        reply.input_tokens = reply.input_tokens or self.count_tokens(prompt.messages)
        reply.output_tokens = reply.output_tokens or self.count_text(reply.text)
        return reply.completion()


def _listed_window(models: Sequence[Mapping[str, Any]], name: str) -> int | None:
    """llama-server has one model, and takes any name for it."""
    named = [model for model in models if model.get("id") == name] or models
    if len(named) != 1:
        return None
    meta = named[0].get("meta")
    window = named[0].get("max_model_len") or (isinstance(meta, dict) and meta.get("n_ctx"))
    return window if type(window) is int and window > 0 else None


def _native_message(message: Mapping[str, Any]) -> dict[str, Any]:
    """In Ollama's own API, a call's arguments are an object."""
    functions = [call["function"] for call in message.get("tool_calls", ())]
    calls = [{"function": {**own, "arguments": json.loads(own["arguments"])}} for own in functions]
    return {**message, "tool_calls": calls} if calls else dict(message)
