"""Chat messages to tokens, and tokens to a stream of text."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from robust_rag.answer import Message
from robust_rag.errors import InputError

_TRANSCRIPT = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n{% endfor %}Assistant:"
)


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

    def prompt(self, messages: Sequence[Message], *, thinking: bool = True) -> list[int]:
        """The tokens up to the start of the assistant's reply."""
        options = self._template_kwargs | ({} if thinking else {"enable_thinking": False})
        try:
            return self._render(messages, options)
        except (TemplateError, TypeError, ValueError):
            pass
        try:
            return self._render(_alternating(messages), options)
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"The model's chat template refuses the messages: {error}") from error

    def encode(self, text: str) -> list[int]:
        text = encodable(text)
        with self._lock:
            return self.backend.encode(text, add_special_tokens=False, split_special_tokens=True)

    def decode(self, tokens: Sequence[int]) -> str:
        with self._lock:
            text = self.backend.decode(
                list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
        return str(text)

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


def encodable(text: str) -> str:
    """Without the lone surrogates that PDF extraction and cut JSON leave."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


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

    def __init__(self, tokenizer: ChatTokenizer) -> None:
        self._decode = tokenizer.decode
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
