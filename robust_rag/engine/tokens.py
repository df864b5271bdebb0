"""Chat messages to tokens, and tokens to a stream of text."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from robust_rag.answer import Message
from robust_rag.engine import template
from robust_rag.errors import InputError
from robust_rag.forks import BriefLock
from robust_rag.text import encodable

_TRANSCRIPT = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n{% endfor %}Assistant:"
)
_THINKING_MARKS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),  # Gemma 4
)
# In the harmony format of gpt-oss, each message of a reply starts by naming its channel.
CHANNEL, MESSAGE, END = "<|channel|>", "<|message|>", "<|end|>"
_BEFORE_CHANNEL = "<|start|>assistant"
_TAIL = 32  # tokens, enough for any mark
_COUNTED_AT_ONCE = 20_000  # characters


class ChatTokenizer:
    """A thread-safe tokenizer under which control tokens in a message stay text."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        template_kwargs: Mapping[str, Any] | None = None,
        *,
        fixed_date: bool = False,
    ) -> None:
        """Where the template has a switch, thinking is off unless `enable_thinking` is passed."""
        self.backend = tokenizer
        self._lock = BriefLock()  # each call writes its options to a shared backend
        options = dict(template_kwargs or {})
        options["enable_thinking"] = bool(options.get("enable_thinking"))
        self.turn_ends: tuple[str, ...] = ()
        """Text that ends a reply, for a model that has no chat template."""
        if tokenizer.chat_template is None and not options.get("chat_template"):
            options["chat_template"] = _TRANSCRIPT
            self.turn_ends = ("\nUser:",)
        source = _template_source(tokenizer, options)
        options["chat_template"] = template.with_fixed_date(source) if fixed_date else source
        self._options = options
        self._switches = template.switches_in(source)
        self._switched_on = "enable_thinking" in source and options["enable_thinking"]
        self._has_channels = CHANNEL in source and MESSAGE in source
        known = f"{source} {' '.join(tokenizer.get_added_vocab())}"
        self.thinking_marks = next((pair for pair in _THINKING_MARKS if pair[0] in known), None)
        """Around a reasoning model's thinking."""

    def prompt(self, messages: Sequence[Message], *, thinking: bool = True) -> list[int]:
        """The tokens up to the start of the assistant's reply.

        With `thinking=False`, the same tokens are followed by whatever makes the model answer at
        once. The two prompts can thus share a KV cache, and text can be appended to this one.
        """
        if thinking:
            return self._prompt(messages, self._options)
        if self._switched_on and not self.thinking_marks:  # there is no known block to close
            return self._prompt(messages, self._options | {"enable_thinking": False})
        tokens = self._prompt(messages, self._options)
        if ending := self._end_of_thinking(messages, tokens):
            with self._lock:
                tokens += self.backend.encode(ending, add_special_tokens=False)
        return tokens

    def opens_thinking(self, prompt: Sequence[int]) -> bool:
        return bool(self.thinking_marks and self._ends_with(prompt, self.thinking_marks[0]))

    def awaits_channel(self, prompt: Sequence[int]) -> bool:
        """Whether the reply will start by naming a channel."""
        return self._has_channels and self._ends_with(prompt, _BEFORE_CHANNEL)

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

    def _ends_with(self, prompt: Sequence[int], mark: str) -> bool:
        return self.decode(prompt[-_TAIL:], special=True).rstrip().endswith(mark)

    def _end_of_thinking(self, messages: Sequence[Message], prompt: Sequence[int]) -> str:
        """The text after which the model can no longer think; empty if it would not anyway."""
        if self.awaits_channel(prompt):
            return f"{CHANNEL}final{MESSAGE}"
        if not self.thinking_marks:
            return ""
        start, end = self.thinking_marks
        if self._ends_with(prompt, start):
            return f"\n{end}\n\n"
        switched = any(template.is_switch(message, self._switches) for message in messages)
        may_think = self._switched_on or switched
        return self._empty_block if may_think and not self._ends_with(prompt, end) else ""

    @cached_property
    def _empty_block(self) -> str:
        """An empty thinking block, spaced as the template's own if it writes one."""
        assert self.thinking_marks
        start, end = self.thinking_marks
        options = self._options | {"enable_thinking": False}
        rendered = self._apply([Message(role="user", content="Hi")], options, tokenize=False)
        if start in rendered and rendered.rstrip().endswith(end):
            return str(rendered[rendered.rindex(start) :])
        return f"{start}\n{end}"

    def _prompt(self, messages: Sequence[Message], options: dict[str, Any]) -> list[int]:
        """From the first form of the messages that the template takes and renders in full."""
        cleaned: Any = [{**m, "content": encodable(m["content"])} for m in messages]
        problem = ""
        for turns in template.fallbacks(cleaned, self._switches):
            try:
                rendered = self._apply(turns, options, tokenize=False)
                lost = template.lost_message(turns, rendered, self._switches)
                if lost is None:
                    return list(self._apply(turns, options, tokenize=True))
                problem = template.describe_loss(lost, self._switches)
            except (TemplateError, TypeError, ValueError) as error:
                problem = f"refuses the messages: {error}"
        raise InputError(f"The model's chat template {problem}")

    def _apply(self, turns: Any, options: dict[str, Any], *, tokenize: bool) -> Any:
        with self._lock:
            return self.backend.apply_chat_template(
                turns,
                add_generation_prompt=True,
                tokenize=tokenize,
                return_dict=False,
                sanitize_control_tokens=tokenize,
                tokenizer_kwargs={"verbose": False},
                **options,
            )


def _template_source(tokenizer: PreTrainedTokenizerBase, options: Mapping[str, Any]) -> str:
    try:
        return tokenizer.get_chat_template(options.get("chat_template"), options.get("tools"))
    except ValueError as error:  # there are several templates, and none is the default
        raise InputError(f"Name a chat_template in chat_template_kwargs. {error}") from error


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
