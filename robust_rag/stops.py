"""Stop strings over text that arrives in pieces."""

from collections.abc import Sequence


class StopFilter:
    """Passes text on up to the first stop string, holding back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.stopped = False

    def feed(self, piece: str, *, last: bool) -> str:
        if self.stopped:
            return ""
        text = self._held + piece
        found = [text.index(stop) for stop in self._stops if stop in text]
        if found:
            self.stopped = True
            return text[: min(found)]
        starts = (n for s in self._stops for n in range(1, len(s)) if text.endswith(s[:n]))
        end = len(text) - (0 if last else max(starts, default=0))
        self._held = text[end:]
        return text[:end]
