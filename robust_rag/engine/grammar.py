"""Hold a reply to a JSON schema, by llguidance."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from robust_rag.engine.tokens import ChatTokenizer
from robust_rag.errors import InputError, ModelError
from robust_rag.forks import LongLock

_OPTIONS: Any = {
    "whitespace_flexible": False,  # a small model that may write any can go on writing it
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,  # keywords that no grammar can keep, such as uniqueItems, are passed over
}
# A small model can go round in circles inside a string, which is then ended for it: once the last
# so many tokens are one block over and over.
_CIRCLING, _LEAST_TURNS = 96, 3


class Guide:
    """One reply's way through a schema."""

    def __init__(self, matcher: LLMatcher, words: LLTokenizer) -> None:
        self._matcher, self._words = matcher, words
        self._quote = words.greedy_tokenize('"')[0]
        self._string: list[int] | None = None  # the tokens of the string that is being written
        self._escaped = False

    def allowed(self, logits: Tensor) -> Tensor:  # (1, vocabulary) in and out
        bias = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        barred = bias[: logits.shape[1]] == 0
        if _circles(self._string or []) and not self._escaped and not barred[self._quote]:
            barred = torch.arange(len(barred)) != self._quote
        return logits.masked_fill(barred, -torch.inf)

    def take(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            cause = self._matcher.get_error().partition("\n")[0]
            raise ModelError(f"The reply cannot be held to the schema: {cause}")
        for character in self._words.decode_bytes([token]).decode("latin-1"):
            if character == '"' and not self._escaped:
                self._string = [] if self._string is None else None
            self._escaped = character == "\\" and not self._escaped
        if self._string is not None:
            self._string.append(token)

    @property
    def whole(self) -> bool:
        return self._matcher.is_accepting()

    def forced(self) -> list[int]:
        """The tokens that the schema leaves no choice about."""
        return self._matcher.compute_ff_tokens()


def _circles(tokens: Sequence[int]) -> bool:
    tail = tokens[-_CIRCLING:]
    blocks = range(1, _CIRCLING // _LEAST_TURNS + 1)
    return len(tail) == _CIRCLING and any(tail[size:] == tail[:-size] for size in blocks)


class Grammars:
    """Makes guides for one tokenizer."""

    def __init__(self, tokenizer: ChatTokenizer, vocabulary: int, ends: Sequence[int]) -> None:
        self._tokenizer, self._vocabulary, self._ends = tokenizer, vocabulary, list(ends)
        self._lock = LongLock()
        self._words: LLTokenizer | None = None

    def guide(self, schema: Mapping[str, Any]) -> Guide:
        words = self._vocabulary_tree()
        try:
            text = json.dumps(schema)
            grammar = LLMatcher.grammar_from_json_schema(text, defaults=_OPTIONS)
            matcher = LLMatcher(words, grammar, log_level=0)
            cause = matcher.get_error()
        except (TypeError, ValueError) as error:
            cause = str(error)
        if cause:
            raise InputError(f"The schema cannot be enforced: {cause.splitlines()[0]}")
        return Guide(matcher, words)

    def _vocabulary_tree(self) -> LLTokenizer:
        """Built at first use, which takes about a second."""
        with self._lock:
            if self._words is None:
                size = max(self._vocabulary, len(self._tokenizer.backend))
                try:
                    self._words = LLTokenizer(self._tokenizer.as_json(), size, self._ends)
                except (AttributeError, ValueError) as error:
                    raise ModelError(f"This tokenizer cannot follow a schema: {error}") from error
            return self._words
