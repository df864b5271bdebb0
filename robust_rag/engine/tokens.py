"""Chat messages to tokens, and tokens to a stream of text."""

import copy
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from robust_rag.answer import Message
from robust_rag.errors import InputError
from robust_rag.text import encodable

_TRANSCRIPT = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n{% endfor %}Assistant:"
)
_THINKING_MARKS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"))
_COUNTED_AT_ONCE = 20_000  # characters


class ChatTokenizer:
    """A thread-safe tokenizer under which control tokens in a message stay text."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, template_kwargs: Mapping[str, Any] | None = None
    ) -> None:
        self.backend = tokenizer
        self._lock = threading.Lock()  # each call writes its options to a shared backend
        self._template_kwargs = dict(template_kwargs or {})
        self.turn_ends: tuple[str, ...] = ()
        """Text that ends a reply, for a model that has no chat template."""
        if tokenizer.chat_template is None and "chat_template" not in self._template_kwargs:
            self._template_kwargs["chat_template"] = _TRANSCRIPT
            self.turn_ends = ("\nUser:",)
        known = f"{tokenizer.chat_template} {' '.join(tokenizer.get_added_vocab())}"
        self.thinking_marks = next((pair for pair in _THINKING_MARKS if pair[0] in known), None)
        """Around a reasoning model's thinking."""

    def prompt(self, messages: Sequence[Message], *, thinking: bool = True) -> list[int]:
        """The tokens up to the start of the assistant's reply."""
        if thinking:
            return self._prompt(messages, self._template_kwargs)
        tokens = self._prompt(messages, self._template_kwargs | {"enable_thinking": False})
        if self.thinking_marks and self.opens_thinking(tokens):  # the template has no switch
            with self._lock:
                end = f"\n{self.thinking_marks[1]}\n\n"
                tokens += self.backend.encode(end, add_special_tokens=False)
        return tokens

    def opens_thinking(self, prompt: Sequence[int]) -> bool:
        marks = self.thinking_marks
        return bool(marks and self.decode(prompt[-8:], special=True).rstrip().endswith(marks[0]))

    def exceeds(self, text: str, tokens: int) -> bool:
        """Whether the text surely has more tokens, in a time that only `tokens` decides."""
        for start in range(0, len(text), _COUNTED_AT_ONCE):
            # A cut can part the tokens of a word.
            tokens -= len(self.encode(text[start : start + _COUNTED_AT_ONCE])) - 16
            if tokens < 0:
                return True
        return False

    def as_json(self) -> str:
        """In the format of the library `tokenizers`."""
        with self._lock:
            own = copy.copy(self.backend.backend_tokenizer)
        own.no_padding()
        own.no_truncation()
        return str(own.to_str())

    def encode(self, text: str) -> list[int]:
        text = encodable(text)
        with self._lock:
            return self.backend.encode(text, add_special_tokens=False, split_special_tokens=True)

    def decode(self, tokens: Sequence[int], *, special: bool = False) -> str:
        with self._lock:
            text = self.backend.decode(
                list(tokens), skip_special_tokens=not special, clean_up_tokenization_spaces=False
            )
        return str(text)

    def _prompt(self, messages: Sequence[Message], options: dict[str, Any]) -> list[int]:
        try:
            return self._render(messages, options)
        except (TemplateError, TypeError, ValueError):
            pass
        try:
            return self._render(_alternating(messages), options)
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"The model's chat template refuses the messages: {error}") from error

    def _render(self, messages: Sequence[Message], options: dict[str, Any]) -> list[int]:
        turns: Any = [{**m, "content": encodable(m["content"])} for m in messages]
        with self._lock:
            tokens: Any = self.backend.apply_chat_template(
                turns,
                add_generation_prompt=True,
                return_dict=False,
                sanitize_control_tokens=True,
                tokenizer_kwargs={"verbose": False},
                **options,
            )
        return list(tokens)


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """The same text as user and assistant turns alone, for templates that take nothing else."""
    turns: list[Message] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += "\n\n" + message["content"]
        else:
            turns.append({"role": role, "content": message["content"]})
    return turns


class Detokenizer:
    """Text from one token at a time, in whole characters."""

    def __init__(self, tokenizer: ChatTokenizer, *, special: bool = False) -> None:
        self._decode = partial(tokenizer.decode, special=special)
        self._tokens: list[int] = []
        self._given = 0  # leading tokens already turned to text; they decide the next one's spacing

    def add(self, tokens: Sequence[int], *, last: bool) -> str:
        self._tokens += tokens
        text = self._decode(self._tokens)[len(self._decode(self._tokens[: self._given])) :]
        if not text or (text.endswith("\N{REPLACEMENT CHARACTER}") and not last):
            return ""
        del self._tokens[: self._given]
        self._given = len(self._tokens)
        return text
