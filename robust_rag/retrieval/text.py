"""Other people's text, made fit to store, embed and print."""

import re
import unicodedata

ORDINAL_ENDINGS = frozenset({"st", "nd", "rd", "th"})
"""Raised letters that are no exponent."""

# Controls but tab and newline; soft hyphens (PDFium's are U+0002 and U+FFFE); byte-order marks.
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u200b\ufeff\ufffe]")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")  # in saved terminal output
_PAGE_BREAK = re.compile(r"[\v\f\x85]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SPACE = re.compile(r"[\xa0\u2007\u2009\u202f]")
_GAP = re.compile(r"(?<=\S) {2,}")
_COMMANDS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)  # what a terminal would obey, or could not encode


def clean(text: str) -> str:
    """Even out line ends, spacing and accents. Paragraphs and indentation stay."""
    text = _COLOUR.sub("", text)
    lines = (_SPACE.sub(" ", _UNSEEN.sub("", line)).rstrip() for line in text.splitlines())
    text = re.sub(r"\n{3,}", "\n\n", _GAP.sub(" ", "\n".join(lines)))
    return unicodedata.normalize("NFC", _SURROGATE.sub("\ufffd", text)).strip()


def without_unseen(text: str) -> str:
    """Drop what a reader would not see but a parser would trip on. The layout stays."""
    return _SPACE.sub(" ", _UNSEEN.sub("", _COLOUR.sub("", _PAGE_BREAK.sub("\n", text))))


def single_spaced(text: str) -> str:
    return " ".join(without_unseen(text).split())


def printable(text: str) -> str:
    """Show control characters as escapes, so that a terminal does not act on them."""
    return _COMMANDS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: object) -> str:
    return printable(str(text)).replace("\n", "\\n")
