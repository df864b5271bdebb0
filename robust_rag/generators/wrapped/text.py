"""A wrapped model's raw text, turned into the text that a prompt asked for."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from robust_rag.answer import FinishReason
from robust_rag.errors import ModelError
from robust_rag.generators.base import Prompt
from robust_rag.stops import StopFilter
from robust_rag.thinking import ThinkingSplitter

_CHARACTERS_PER_TOKEN = 4
_MOST_CHARACTERS_PER_TOKEN = 12  # on average; a model that writes more has ignored its limit
_CHECK_CHARACTERS = 10_000  # of thinking and text together, after which a check call is ended


class TextFilter:
    """Takes out inline thinking, and ends the text at a stop string or at a limit."""

    def __init__(self, prompt: Prompt, *, model_limits: bool) -> None:
        """`model_limits` says that the model has been given the prompt's token limit."""
        self._splitter = ThinkingSplitter()
        self._stops = StopFilter(prompt.stop)
        self._is_check = not prompt.purpose.is_shown
        self._strips = self._is_check  # a leading newline would match a stop
        # A short call is read to its end, where the provider reports its usage.
        self._reads_on = self._is_check and model_limits
        per_token = _MOST_CHARACTERS_PER_TOKEN if model_limits else _CHARACTERS_PER_TOKEN
        self._limit = (prompt.max_tokens or math.inf) * per_token
        self._read = 0
        self._is_cut = False
        self.text = ""

    @property
    def thinking(self) -> str | None:
        return self._splitter.thinking

    @property
    def finish_reason(self) -> FinishReason | None:
        """None unless we ended the text ourselves."""
        if self._stops.stopped and not self._is_cut:
            return "stop"
        return "length" if self._is_cut or self._ran_on else None

    @property
    def is_finished(self) -> bool:
        """Whether the rest of the model's stream is of no use."""
        return self._ran_on if self._reads_on else self.finish_reason is not None

    @property
    def _ran_on(self) -> bool:
        most = self._limit if self._reads_on else _CHECK_CHARACTERS
        return self._is_check and self._read > most

    def feed(self, piece: str, *, last: bool) -> str:
        self._read += len(piece) or _CHARACTERS_PER_TOKEN  # an empty piece may be hidden thinking
        if self._is_cut:
            return ""
        piece = self._splitter.feed(piece, last=last)
        if self._strips:
            piece = piece.lstrip()
            self._strips = not piece
        piece = self._stops.feed(piece, last=last)
        if len(self.text) + len(piece) > self._limit:
            piece = piece[: int(self._limit) - len(self.text)]
            self._is_cut = True
        self.text += piece
        return piece


def json_in(text: str, schema: Mapping[str, Any]) -> str:
    """The JSON in a reply, without the prose or code fence that a model may put around it."""
    opening = {"object": "{", "array": "["}.get(str(schema.get("type")), "")
    start = max(text.find(opening), 0) if opening else len(text) - len(text.lstrip())
    with suppress(ValueError):
        value, end = json.JSONDecoder().raw_decode(text, start)
        keys = value if isinstance(value, dict) else ()
        if all(key in keys for key in schema.get("required", ())):
            return text[start:end]
    raise ModelError(
        f"The model's reply is not the JSON that the schema asks for: {text[:200]!r}. Raise its "
        "token limit, or use a model that has structured output."
    )
