"""Numbers in digits or in words, without their units."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from text_to_num import alpha2digit

from robust_rag.check.values.vocabulary import LANGUAGES

_TOKEN = re.compile(
    r"""(?P<digits> \d{1,3}(?:[ '’]\d{3}){1,5}(?!\d)(?:[.,]\d{1,9})?
        | (?<![\w.])\.\d{1,9} | \d{1,18}(?:[.,]\d{1,18}){0,6} )
    | [^\W\d_]++""",
    re.VERBOSE,
)
_FRACTION = re.compile(r"(?:(\d{1,3})[ -])?([1-7])[/⁄]([2348])(?![\d/])")
_HALF_A = re.compile(r"[Hh]alf an?\b")
_NEXT_WORD = re.compile(r"[ -][^\W\d_]{1,40}\b")
_MAX_WORDS = 12
_ARTICLES = frozenset({"a", "an", "eine", "einen", "einem", "einer"})
_COUNTS = {"dozen": 12, "both": 2, "couple": 2, "pair": 2, "half": 0.5, "single": 1}
_VAGUE = frozenset({"cientos", "millones", "millionen", "cents", "millions", "milliards"})
_REPEATS = {"once": 1, "twice": 2, "thrice": 3}


@dataclass(frozen=True)
class Numeral:
    start: int
    end: int
    amounts: tuple[float, ...]
    """There are two where the separator may mark either decimals or thousands."""
    step: float = 1
    """What the last digit is worth."""
    certain: bool = True
    unit: str = ""
    """The unit that the word includes, as "twice" does."""


def find_numerals(text: str, language_at: Callable[[int], str]) -> Iterator[Numeral]:
    end = 0
    for token in _TOKEN.finditer(text):
        if token.start() < end:
            continue
        numeral = (_digits if token["digits"] else _words)(token, language_at)
        if numeral:
            end = numeral.end
            yield numeral


def _digits(token: re.Match[str], language_at: Callable[[int], str]) -> Numeral:
    if found := _FRACTION.match(token.string, token.start()):
        amount = int(found[1] or 0) + int(found[2]) / int(found[3])
        return Numeral(*found.span(), (amount,), step=0)
    written = re.sub(r"[^\d.,]", "", token[0])
    *groups, last = re.split("[.,]", written)
    separators = re.findall("[.,]", written)
    whole = float("".join(groups) + last)
    if not groups or separators.count(separators[-1]) > 1:
        return Numeral(*token.span(), (whole,))
    decimal = float(f"{''.join(groups)}.{last}")
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", token[0]):
        language = language_at(token.start())
        if language == "es":  # Spain and Mexico use the two separators in opposite ways.
            return Numeral(*token.span(), (whole, decimal), step=0)
        if (separators == [","]) == (language == "en"):
            return Numeral(*token.span(), (whole,))
    return Numeral(*token.span(), (decimal,), step=10 ** -len(last))


def _words(token: re.Match[str], language_at: Callable[[int], str]) -> Numeral | None:
    word = token[0].lower()
    if word in _REPEATS and (word != "once" or language_at(token.start()) != "es"):
        return Numeral(*token.span(), (_REPEATS[word],), certain=word != "once", unit="times")
    if half := _HALF_A.match(token.string, token.start()):
        return Numeral(*half.span(), (0.5,), certain=False)
    if word in _ARTICLES or word in _COUNTS:
        return Numeral(*token.span(), (_COUNTS.get(word, 1),), certain=False)
    readings = _read_word(word.removesuffix("mal")[:60])
    if not readings:
        return None
    own = language_at(token.start())
    language = own if own in readings else next(iter(readings))
    (amount, is_ordinal), end = readings[language], token.end()
    if word.endswith("mal"):
        return Numeral(*token.span(), (amount,), certain=amount > 1, unit="times")
    position = end
    for _ in range(_MAX_WORDS):
        if not (following := _NEXT_WORD.match(token.string, position)):
            break
        position = following.end()
        digits = alpha2digit(token.string[token.start() : position].lower(), language, 0)
        if found := re.fullmatch(r"(\d+(?:[.,]\d+)?)(?:st|nd|rd|th|ème)?", digits):
            amount, end = float(found[1].replace(",", ".")), position
        elif digits.count(" ") > 1:  # One word, such as "and", may join two parts of a number.
            break
    # "One" is also a pronoun, "second" and "third" order an argument, and "elf" is English too.
    certain = language == own and amount > (3 if is_ordinal else 1)
    return Numeral(token.start(), end, (amount,), certain=certain)


@lru_cache(maxsize=20_000)
def _read_word(word: str) -> dict[str, tuple[float, bool]]:
    """For each language in which the word is a number, its amount and whether it is an ordinal."""
    readings = {}
    for language in LANGUAGES:
        found = re.match(r"(\d+)(.*)", alpha2digit(word, language, 0))
        is_vague = word in _VAGUE or (language == "en" and word.endswith("s"))
        if found and len(word) > 1 and not is_vague:
            readings[language] = (float(found[1]), bool(found[2]))
    return readings
