"""Read a chat API's reply, whole or in chunks, into a `Completion`."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from robust_rag.answer import ToolCall
from robust_rag.errors import ModelError, ServerError
from robust_rag.generators.base import Completion, Prompt
from robust_rag.prompts import schemas
from robust_rag.stops import StopFilter
from robust_rag.thinking import ThinkingSplitter

_BROKEN_OFF = ("abort", "error", "content_filter")


def _at(*path: str) -> Any:
    return Field(None, validation_alias=AliasPath(*path))


class _CallPart(BaseModel):
    index: int | None = None
    id: str | None = None
    name: str | None = _at("function", "name")
    arguments: str | dict[str, Any] | None = _at("function", "arguments")


class _Delta(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_CallPart] | None = None


class _Token(BaseModel):
    token: str
    logprob: float


class _Choice(BaseModel):
    delta: _Delta | None = Field(None, validation_alias=AliasChoices("message", "delta"))
    tokens: list[_Token] | None = _at("logprobs", "content")
    finish_reason: str | None = None


class Event(BaseModel):
    """What we read of a whole reply, or of one chunk of a stream."""

    choices: list[_Choice] | None
    system_fingerprint: str | None = None
    input_tokens: int | None = _at("usage", "prompt_tokens")
    output_tokens: int | None = _at("usage", "completion_tokens")
    thinking_tokens: int | None = _at("usage", "completion_tokens_details", "reasoning_tokens")


@dataclass
class _Call:
    id: str
    name: str = ""
    arguments: str = ""


class Reply:
    """One reply as it arrives."""

    def __init__(self, prompt: Prompt, server: str) -> None:
        self._prompt = prompt
        self._server = server
        self._splitter = ThinkingSplitter()
        self._stops = StopFilter(prompt.stop)
        self._reasoning = ""
        self._begun = False
        self._calls: list[_Call] = []
        self._call_at: dict[int | None, _Call] = {}
        self._finish_reason: str | None = None
        self._thinking_tokens = 0
        self.text = ""
        self.tokens: list[_Token] = []
        self.fingerprint: str | None = None
        self.input_tokens = 0
        self.output_tokens = 0

    @property
    def is_stopped(self) -> bool:
        """Whether a stop string has ended the text, and no tool call can follow."""
        return self._stops.stopped and not self._prompt.tools

    @property
    def shows_thinking(self) -> bool:
        """Thinking that the server hides may show as a limit reached with nothing written."""
        used_up = self._finish_reason == "length" and not self.text.strip()
        return bool(self._reasoning or self._splitter.opened or self._thinking_tokens or used_up)

    def add(self, event: Event, *, repeated: str = "") -> str:
        """Returns the new text. `repeated` is prompt text that the event may start with."""
        self.fingerprint = event.system_fingerprint or self.fingerprint
        self.input_tokens = event.input_tokens or self.input_tokens
        self.output_tokens = event.output_tokens or self.output_tokens
        self._thinking_tokens = event.thinking_tokens or self._thinking_tokens
        if not event.choices:
            return ""
        choice = event.choices[0]
        self._finish_reason = choice.finish_reason or self._finish_reason
        self.tokens += choice.tokens or ()
        if not (delta := choice.delta):
            return ""
        self._reasoning += delta.reasoning_content or delta.reasoning or ""
        for part in delta.tool_calls or ():
            self._add_call(part)
        piece = delta.content or delta.refusal or ""
        return self._add_text(piece.removeprefix(repeated), last=False)

    def end(self) -> str:
        """Returns the text that was held back."""
        reason = self._finish_reason
        if not self.is_stopped and (reason is None or reason in _BROKEN_OFF):
            cause = f"the finish_reason {reason!r}" if reason else "no finish_reason"
            raise ServerError(f"The server at {self._server} broke off its reply, with {cause}.")
        return self._add_text("", last=True)

    def completion(self) -> Completion:
        calls = tuple(map(self._tool_call, self._calls))
        if not calls and self._prompt.tools and self._prompt.tool_choice == "required":
            raise ModelError(
                "A tool call was required, and the model made none. Raise max_tokens, or use a "
                "server that enforces tool_choice, which Ollama does not."
            )
        if not calls and self._prompt.schema is not None:
            self._parsed(self.text, "The reply")
        return Completion(
            self.text,
            "length" if self._is_cut else "stop",
            self._logprobs() if self._prompt.logprobs else (),
            self._reasoning.strip() or self._splitter.thinking,
            calls,
            self.input_tokens,
            self.output_tokens,
        )

    @property
    def _is_cut(self) -> bool:
        return self._finish_reason == "length" and not self.is_stopped

    def _add_text(self, piece: str, *, last: bool) -> str:
        if self._reasoning and not self._begun:  # vLLM leaves the line breaks after thinking
            piece = piece.lstrip()
        self._begun = self._begun or bool(piece)
        piece = self._stops.feed(self._splitter.feed(piece, last=last), last=last)
        self.text += piece
        return piece

    def _add_call(self, part: _CallPart) -> None:
        """Some servers give every call the same index, or none, so a new id also starts a call."""
        call = self._call_at.get(part.index)
        if call is None or (part.id != call.id if part.id else part.name and call.name):
            call = self._call_at[part.index] = _Call(part.id or f"call_{uuid.uuid4().hex}")
            self._calls.append(call)
        call.name = part.name or call.name
        given = part.arguments or ""
        call.arguments += given if isinstance(given, str) else json.dumps(given)

    def _tool_call(self, call: _Call) -> ToolCall:
        whole = call.arguments.strip() or ("" if self._is_cut else "{}")
        arguments = self._parsed(whole, f"The call to {call.name}")
        if not isinstance(arguments, dict):
            raise ModelError(f"The arguments of the call to {call.name} are not a JSON object.")
        return ToolCall(call.name, arguments, call.id)

    def _parsed(self, text: str, name: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            if self._is_cut:
                raise ModelError(schemas.cut_short(self.output_tokens)) from None
            raise ModelError(f"{name} is not valid JSON: {text[:80]!r}") from None

    def _logprobs(self) -> Sequence[float]:
        """Up to the token that ended the text.

        Ollama and OpenAI leave the end token out. It then counts as certain, which changes no sum
        or minimum, and keeps the text's own tokens before the last place.
        """
        if self.text and not self.tokens:
            raise ServerError(f"The server at {self._server} no longer gives log-probabilities.")
        stops, logprobs = StopFilter(self._prompt.stop), []
        for token in self.tokens:
            logprobs.append(token.logprob)
            stops.feed(token.token, last=False)
            if stops.stopped:
                return logprobs
        if not self.tokens:
            return [0.0]
        last = self.tokens[-1].token.strip(" ")
        has_end_token = not last or not self.text.rstrip(" ").endswith(last)
        return logprobs if has_end_token or self._is_cut else [*logprobs, 0.0]
