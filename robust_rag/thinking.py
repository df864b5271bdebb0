"""Split the thinking at the start of a text from the reply that follows, as the text arrives."""

MARKS = ("<think>", "</think>")


class ThinkingSplitter:
    """Passes the reply on, holding back what may be the start of the opening mark."""

    def __init__(self, marks: tuple[str, str] = MARKS, *, opened: bool = False) -> None:
        """`opened` says that the prompt ended with the opening mark."""
        self._start, self._end = marks
        self._seen = self._start if opened else ""
        self._strip = False
        self.opened = opened
        """Whether the text began with the opening mark."""
        self.replying = False
        """Whether the reply has begun, so that no more thinking can come."""
        self.thinking: str | None = None

    def feed(self, piece: str, *, last: bool) -> str:
        if not self.replying:
            self._seen += piece
            piece = self._after_thinking(last)
        if self._strip:
            piece = piece.lstrip()
            self._strip = not piece
        return piece

    def _after_thinking(self, last: bool) -> str:
        seen = self._seen.lstrip()
        self.opened = seen.startswith(self._start)
        if not self.opened:
            self.replying = last or not self._start.startswith(seen)
            return self._seen if self.replying else ""
        thinking, ended, reply = seen.removeprefix(self._start).partition(self._end)
        self.thinking = thinking.strip() or None
        self.replying = self._strip = bool(ended)
        return reply
