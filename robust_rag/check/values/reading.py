"""Find the values in a text, and those of a claim that its evidence does not state."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

from robust_rag.check.values.dates import find_dates, find_times
from robust_rag.check.values.quantities import find_quantities
from robust_rag.check.values.value import StatedValues, Value
from robust_rag.check.values.vocabulary import language_of

_BLOCK = 200
"""The language is identified for this many characters at a time, since passages may differ."""
_PLAIN_SPACES = str.maketrans("\u00a0\u2009\u202f\u2011", "   -")
_NUMBERING = re.compile(
    r"""^[ \t>*#-]{0,12}\(?\d{1,2}[.)](?=[\s*]|\Z)
    | (?<=:\ )1\.(?=\ ) | (?<!\S)\(\d\) | (?<=\ )[1-9]\)(?=\ )
    | \b(?:with)?in\ \d{1,4}\ words\b
    | \[\^?\d{1,3}(?:[,–-]\ ?\d{1,3}){0,9}\]
    | \b(?:step|passage|source|document|doc|context|schritt|quelle|dokument|paso|pasaje|fuente
        |documento|étape)s?\ \#?\d{1,2}\b(?![.,]\d)(?:(?:,|,?\ (?:and|und|y|et|&))\ \d\b){0,9}""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_ADDRESS = re.compile(
    r"""(?<![\w.+-])(?: [\w.+-]{1,64}+@[\w-]++(?:\.[\w-]++)+
    | (?:https?://|www\.|(?=[\w.-]{1,64}\.(?:com|org|net|gov|edu|io)\b))[^\s<>()\[\]"'`*|\\]++ )""",
    re.VERBOSE,
)
_CODE = re.compile(
    r"""(?<![\w.,])(?: (?!USD|EUR|GBP|CHF)[A-Z]{1,8}-\d\w*+(?:-\d\w*+)*+(?:\.\d++)*+  # KT-4471
    | (?!USD|EUR|GBP|CHF|v\d|k?m[23]\b)[A-Za-z]++\d\w*+(?:\.\d++)*+                  # B12
    | \d{1,5}[A-EG-JN-SX-Z]\b (?<![$£€]\dB)(?<![$£€]\d\dB)(?<![$£€]\d{3}B)  # 221B
    | v?\d++\.\d{1,2}(?:\.\d++)++ | \d{16}\d*+                             # 1.2.3
    | (?:[A-Z]{1,2}|[a-z])(?:\+\+?|\#)(?![\w+]) | (?:[A-FO]|AB)[-−](?![\w-]) )       # C#, O-""",
    re.VERBOSE,
)
_BLOOD_GROUP = re.compile(r"\b(AB?|B|O)[ -](?:([Pp]ositi[vf])|[Nn][eé]gati[vf])[eo]?\b")
_SPACED_CODE = re.compile(r"\b([A-Za-z]{1,8})[ -](\d{1,9})\b")


def unsupported_values(claim: str, evidence: str) -> list[str]:
    """The values that the claim states and the evidence does not, in any equivalent form.

    A less precise form is supported: "2021" by "3 March 2021", and "about 200" by "195".
    A list's numbering, citation marks and a reply's own word count are not values.
    """
    claim = unicodedata.normalize("NFC", claim)
    marks = {i for mark in _NUMBERING.finditer(claim) for i in range(*mark.span())}
    missing = (
        claim[value.start : value.end]
        for value in find_values(claim)
        if value.certain
        and not marks.issuperset(range(value.start, value.end))
        and not stated_values(evidence).supports(value, rounding=True)
    )
    return list(dict.fromkeys(missing))


def amounts_to_compare(question: str, evidence: str) -> list[Value]:
    """The question's amounts that the evidence does not state, where it has others of their kind.

    "Can I keep 10 days?" over "Up to 5 days carry over." turns on which amount is the larger.
    """
    stated = stated_values(evidence)
    others = [value for value in find_values(evidence) if value.certain]
    return [
        value
        for value in find_values(question)
        if value.certain and not stated.supports(value) and any(map(value.is_comparable_to, others))
    ]


def in_units_of(claim: str, evidence: str) -> str:
    """The claim, with each amount that the evidence gives in another unit as the evidence has it.

    An encoder cannot convert, and takes "49 days" to contradict "seven weeks".
    """
    for value in reversed([own for own in find_values(claim) if own.sizes]):
        equal = [other for other in find_values(evidence) if value.is_worded_as(other)]
        if equal and all(other.sizes and other.units.isdisjoint(value.units) for other in equal):
            wording = evidence[equal[0].start : equal[0].end]
            claim = claim[: value.start] + wording + claim[value.end :]
    return claim


@lru_cache(maxsize=32)
def stated_values(text: str, question: str = "") -> StatedValues:
    """What the text states, kept for a while since one passage is asked about many claims."""
    text = unicodedata.normalize("NFC", text)
    # "KT 4471" is read as a number, and supports "KT-4471" as well.
    spaced = [
        Value(*found.span(), {f"identifier {found[1].lower()}{found[2]}"})
        for found in _SPACED_CODE.finditer(text)
    ]
    return StatedValues([*find_values(text, question), *spaced])


@lru_cache(maxsize=32)
def find_values(text: str, question: str = "") -> tuple[Value, ...]:
    """The values of a text in order. The question helps to tell the language of a short answer."""

    @cache
    def language_of_block(block: int) -> str:
        nearby = text[max(block * _BLOCK - 40, 0) : (block + 1) * _BLOCK + 40]
        return language_of(f"{question[:_BLOCK]} {nearby}" if len(text) < _BLOCK else nearby)

    values: list[Value] = []
    unread = list(text.translate(_PLAIN_SPACES))

    def take(found: Iterable[Value]) -> None:
        for value in found:
            if "\0" not in unread[value.start : value.end]:
                values.append(value)
                unread[value.start : value.end] = "\0" * (value.end - value.start)

    for find in (_find_addresses, find_dates, find_times, _find_codes):
        take(find("".join(unread)))
    take(find_quantities("".join(unread), lambda position: language_of_block(position // _BLOCK)))
    return tuple(sorted(values, key=lambda value: value.start))


def _find_addresses(text: str) -> Iterator[Value]:
    for found in _ADDRESS.finditer(text):
        written = found[0].rstrip(".,;:!?/")
        address = re.sub(r"^(?:https?://)?(?:www\.)?", "", written.lower())
        # A page implies its site, and an e-mail address its domain.
        shorter = {address, re.split("[?#]", address)[0], address.split("/")[0].split("@")[-1]}
        implies = {f"address {each}" for each in shorter}
        yield Value(found.start(), found.start() + len(written), {f"address {address}"}, implies)


def _find_codes(text: str) -> Iterator[Value]:
    for found in _CODE.finditer(text):
        yield _identifier(found, found[0].removeprefix("v"))
    for found in _BLOOD_GROUP.finditer(text):
        value = _identifier(found, found[1] + ("+" if found[2] else "-"))
        value.certain = False  # "A positive result" is no blood group.
        yield value


def _identifier(found: re.Match[str], code: str) -> Value:
    form = "identifier " + re.sub(r"-(?=.)", "", code.lower().replace("−", "-"))
    numbers = {f"number {digits.lstrip('0')}" for digits in re.findall(r"\d+", code)}
    return Value(*found.span(), {form}, numbers)
