"""Split a reply into statements. The verifier then tells which of them are claims."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from robust_rag.check.markup import plain, read_lines
from robust_rag.prompts.instructions import without_attribution
from robust_rag.prompts.language import language_of
from robust_rag.sentences import split_sentences

_ANSWER_WORDS = 4
_SHORT_ITEM_WORDS = 6
_ITEM_NUMBER = re.compile(r"\d{1,2}\.")
_NUMBERED_ITEM = re.compile(r"(?m)^ {0,8}\d{1,2}\. ")
_CITATION_MARK = re.compile(r" ?\[\^?\d{1,3}(?:, ?\d{1,3}){0,9}\]")
_GOES_ON = re.compile(r"[ \t]*+\n|\s++\S++\s|(?<=[。！])\w")
_BRACKETS = (("(", ")"), ("[", "]"), ("“", "”"), ("«", "»"))
_YES = ("yes", "ja", "sí", "si", "oui")
_NO = ("no", "nein", "non")
_YES_OR_NO = re.compile(rf"\W*({'|'.join(_YES + _NO)})(?= ?[,.;:!–—]| -|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Statement:
    """A sentence, a list item, a table row or a line of code: the reply's slice `start:end`."""

    start: int
    end: int
    text: str
    """As the verifier reads it: with no markup, and after its list's lead-in if it is short."""

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(0, len(text), text)

    @property
    def is_fragment(self) -> bool:
        """Such as "Yes." or "Two weeks.", which mean little without the question."""
        return len(self.text.split()) <= _ANSWER_WORDS

    @property
    def is_lead_in(self) -> bool:
        return self.text.endswith(":")

    def is_a_label(self, reply: str) -> bool:
        """Such as "It says:", or the number of a list's last item, which was cut off."""
        if _ITEM_NUMBER.fullmatch(self.text):
            return _NUMBERED_ITEM.search(reply, 0, self.start) is not None
        return self.is_lead_in and self.is_fragment and self.says_yes is None

    @property
    def says_yes(self) -> bool | None:
        """None unless it opens with a yes or a no."""
        found = _YES_OR_NO.match(self.text)
        return None if found is None else found[1].casefold() in _YES


def split_statements(reply: str, *, whole: bool = True) -> list[Statement]:
    """Questions are left out. So are headings, unless the reply is nothing else.

    Of a reply that is not yet `whole`, the last statement may still grow, and is left out too.
    """
    language = language_of(reply)
    statements: list[Statement] = []
    headings: list[Statement] = []
    lead_in = ""
    for line in read_lines(reply):
        if line.kind in ("prose", "item"):
            pieces = [
                (line.start + sentence.start, line.start + sentence.end, sentence.text)
                for sentence in split_sentences(line.text, language)
            ]
        else:
            pieces = [(line.start, line.end, line.text)]
        for number, (start, end, raw) in enumerate(pieces):
            text = _without_attribution(_CITATION_MARK.sub("", plain(raw)).strip())
            if not any(map(str.isalnum, text)) or text.endswith(("?", "？")):
                continue
            is_short = line.kind == "item" and len(text.split()) <= _SHORT_ITEM_WORDS
            if is_short and not number:
                text = f"{lead_in} {text}".strip()
            (headings if line.kind == "heading" else statements).append(Statement(start, end, text))
            if line.kind != "item":
                lead_in = text if text.endswith(":") else ""
    if whole:
        return statements or headings
    while statements and not _is_finished(statements[-1], reply):
        statements.pop()
    return statements


def as_one_statement(reply: str) -> Statement | None:
    """A reply in JSON as its values. None if it is not JSON, or has no value."""
    try:
        values = list(_leaves("", json.loads(reply.strip().strip("`").removeprefix("json"))))
    except (ValueError, RecursionError):
        return None
    if len(values) == 1 and isinstance(values[0][1], bool):
        return Statement(0, len(reply), "Yes." if values[0][1] else "No.")
    texts = (value if isinstance(value, str) else f"{key}: {value}" for key, value in values)
    text = "; ".join(texts).strip(": ")
    return Statement(0, len(reply), text) if text else None


def _is_finished(statement: Statement, reply: str) -> bool:
    """A full stop may turn out to be an abbreviation's, or to stand inside brackets or quotes."""
    line = reply[reply.rfind("\n", 0, statement.start) + 1 : statement.end]
    is_open = line.count('"') % 2 or any(line.count(a) > line.count(b) for a, b in _BRACKETS)
    goes_on = _GOES_ON.match(reply, statement.end)
    return goes_on is not None and ("\n" in goes_on[0] or not is_open)


def _without_attribution(text: str) -> str:
    """An opening such as "Based on the provided context," claims nothing, and hides a "no"."""
    rest = without_attribution(text)
    return text if rest == text else rest[:1].upper() + rest[1:]


def _leaves(key: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(name, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(key, inner)
    elif value is not None:
        yield key, value
