"""Keep a reasoning model's thinking apart from its reply, as the text arrives."""

from collections.abc import Sequence

from robust_rag.engine.tokens import CHANNEL, END, MESSAGE, ChatTokenizer, Detokenizer
from robust_rag.thinking import MARKS, ThinkingSplitter


class ReplyText:
    """Tokens to the text of a reply. Thinking counts only at its start."""

    def __init__(self, tokenizer: ChatTokenizer, prompt: Sequence[int]) -> None:
        self._plain = Detokenizer(tokenizer)
        self._marked = Detokenizer(tokenizer, special=True)  # the marks may be special tokens
        marks = tokenizer.thinking_marks
        opened = bool(marks) and tokenizer.opens_thinking(prompt)
        self._splitter = ThinkingSplitter(marks or MARKS, opened=opened)
        self._in_channels = tokenizer.awaits_channel(prompt)
        self._replying = marks is None and not self._in_channels
        self._seen = ""
        self._held = ""
        self._strip = False
        self.thinking: str | None = None

    def add(self, tokens: Sequence[int], *, last: bool) -> str:
        piece = self._plain.add(tokens, last=last)
        if not self._replying:
            self._held += piece
            split = self._final_channel if self._in_channels else self._after_thinking
            piece = split(self._marked.add(tokens, last=last), last)
        if self._strip:
            piece = piece.lstrip()
            self._strip = not piece
        return piece

    def _after_thinking(self, marked: str, last: bool) -> str:
        splitter = self._splitter
        reply = splitter.feed(marked, last=last)
        self.thinking, self._replying = splitter.thinking, splitter.replying
        if self._replying and not splitter.opened:
            return self._held  # the same text, without special tokens
        self._strip = self._replying
        return reply

    def _final_channel(self, marked: str, last: bool) -> str:
        """The final channel holds the reply, and every message before it is thinking."""
        self._seen += marked
        if last and CHANNEL not in self._seen:
            return self._held
        earlier, _, final = self._seen.partition(f"{CHANNEL}final")
        thoughts = [message.partition(MESSAGE)[2].strip() for message in earlier.split(END)]
        self.thinking = "\n\n".join(filter(None, thoughts)) or None
        _, opened, reply = final.partition(MESSAGE)
        self._replying = self._strip = bool(opened)
        return reply
