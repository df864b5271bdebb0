"""Guess a reply's next tokens from what followed the same tokens before (prompt lookup).

A reply to a question over passages mostly copies from them. One step checks all of a guess, and a
wrong guess changes nothing but the time.
"""

from collections import defaultdict
from collections.abc import Sequence

_PLACES = 32  # the latest of a token's places that are compared, which bounds the time of a guess
_GUESS_BY_MATCH = (0, 3, 6, 8, 10)  # how many tokens are worth guessing after so many have matched


class Lookup:
    def __init__(self, prompt: Sequence[int]) -> None:
        self._tokens: list[int] = []
        self._places: dict[int, list[int]] = defaultdict(list)
        for token in prompt:
            self.add(token)

    def add(self, token: int) -> None:
        self._places[token].append(len(self._tokens))
        self._tokens.append(token)

    def guess(self, limit: int) -> list[int]:
        """What followed the longest earlier match of the last tokens; of equals, the latest."""
        places = self._places[self._tokens[-1]][-_PLACES - 1 : -1]
        matched, place = max(((self._matched(at), at) for at in places), default=(0, 0))
        return self._tokens[place + 1 : place + 1 + min(limit, _GUESS_BY_MATCH[matched])]

    def _matched(self, place: int) -> int:
        most = min(len(_GUESS_BY_MATCH) - 1, place + 1)
        unlike = (n for n in range(most) if self._tokens[place - n] != self._tokens[-1 - n])
        return next(unlike, most)
