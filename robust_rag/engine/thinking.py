"""Keep a reasoning model's thinking apart from its reply, as the text arrives."""

from collections.abc import Sequence

from robust_rag.engine.tokens import CHANNEL, END, MESSAGE, ChatTokenizer, Detokenizer


class ReplyText:
    """Tokens to the text of a reply. Thinking counts only at its start."""

    def __init__(self, tokenizer: ChatTokenizer, prompt: Sequence[int]) -> None:
        self._plain = Detokenizer(tokenizer)
        self._marked = Detokenizer(tokenizer, special=True)  # the marks may be special tokens
        self._marks = tokenizer.thinking_marks
        self._in_channels = tokenizer.awaits_channel(prompt)
        self._replying = self._marks is None and not self._in_channels
        self._seen = self._marks[0] if self._marks and tokenizer.opens_thinking(prompt) else ""
        self._held = ""
        self._strip = False
        self.thinking: str | None = None

    def add(self, tokens: Sequence[int], *, last: bool) -> str:
        piece = self._plain.add(tokens, last=last)
        if not self._replying:
            self._seen += self._marked.add(tokens, last=last)
            self._held += piece
            piece = self._final_channel(last) if self._in_channels else self._after_thinking(last)
        if self._strip:
            piece = piece.lstrip()
            self._strip = not piece
        return piece

    def _after_thinking(self, last: bool) -> str:
        assert self._marks
        (start, end), seen = self._marks, self._seen.lstrip()
        if not seen.startswith(start):
            self._replying = last or not start.startswith(seen)
            return self._held if self._replying else ""
        thinking, ended, reply = seen.removeprefix(start).partition(end)
        self.thinking = thinking.strip() or None
        self._replying = self._strip = bool(ended)
        return reply

    def _final_channel(self, last: bool) -> str:
        """The final channel holds the reply, and every message before it is thinking."""
        if last and CHANNEL not in self._seen:
            return self._held
        earlier, _, final = self._seen.partition(f"{CHANNEL}final")
        thoughts = [message.partition(MESSAGE)[2].strip() for message in earlier.split(END)]
        self.thinking = "\n\n".join(filter(None, thoughts)) or None
        _, opened, reply = final.partition(MESSAGE)
        self._replying = self._strip = bool(opened)
        return reply
