"""A wrapped model's raw text, turned into the text that a prompt asked for."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from robust_rag.errors import ModelError
from robust_rag.generators.base import Prompt
from robust_rag.stops import StopFilter
from robust_rag.thinking import ThinkingSplitter

CHARACTERS_PER_TOKEN = 4


class TextFilter:
    """Takes out inline thinking, and ends the text at a stop string or at a limit."""

    def __init__(self, prompt: Prompt, max_tokens: int | None) -> None:
        """`max_tokens` is for a limit that the model does not apply itself."""
        self._splitter = ThinkingSplitter()
        self._stops = StopFilter(prompt.stop)
        self._strips = not prompt.purpose.is_shown  # a leading newline would match a stop
        self._limit = max_tokens and max_tokens * CHARACTERS_PER_TOKEN
        self.text = ""
        self.is_cut = False

    @property
    def thinking(self) -> str | None:
        return self._splitter.thinking or None

    @property
    def stopped(self) -> bool:
        return self._stops.stopped

    def feed(self, piece: str, *, last: bool) -> str:
        if self.is_cut:
            return ""
        piece = self._splitter.feed(piece, last=last)
        if self._strips:
            piece = piece.lstrip()
            self._strips = not piece
        piece = self._stops.feed(piece, last=last)
        if self._limit and len(self.text) + len(piece) > self._limit:
            piece = piece[: self._limit - len(self.text)]
            self.is_cut = True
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
