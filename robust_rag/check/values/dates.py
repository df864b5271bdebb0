"""Dates and times of day."""

import re
from collections.abc import Iterator
from functools import cache

from robust_rag.check.values.value import Value
from robust_rag.check.values.vocabulary import fold, months

_DAY = r"(?P<day>3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th|er|º)?(?![\w%]|[.,:]\d{1,3}\b)"
_YEAR = r"(?:,? ?(?:of |del? |-)?(?P<year>[12]\d{3})(?!\w|[.,]\d))"
_ISO = re.compile(r"\b([12]\d{3})([-/])(1[0-2]|0?[1-9])\2(3[01]|[12]\d|0?[1-9])(?!\d)T?")
_NUMERIC = re.compile(r"(?<![\w.])([0-3]?\d)([-/.])([0-3]?\d)\2([12]\d{3}|(?<=/)\d\d)\b")
_BEFORE_A_MONTH = re.compile(r"\b(?:in|im|en|since|seit|until|bis|from|desde|depuis) $", re.I)
_TIME = re.compile(
    r"""(?<![\w.,:$£€])(?P<hour>2[0-4]|[01]?\d)
    (?: (?: : | \.(?=\d\d\ ?(?:uhr|[ap]\.?m)\b) | \ ?h\ ?(?=\d\d\b) )
        (?P<minute>[0-5]\d|0)(?::[0-5]\d)?(?!\d) )?
    (?: \ ?(?P<half>[ap])\.?\ ?m\b | \ ?(?P<clock>uhr|o['’]clock)\b )?""",
    re.IGNORECASE | re.VERBOSE,
)
_NAMED_TIME = re.compile(r"\b(?:(noon|midday|mittag|mediodía|midi)|midnight|minuit)\b", re.I)


def find_dates(text: str) -> Iterator[Value]:
    """The longer forms come first, and a later value may overlap an earlier one."""
    for found in _ISO.finditer(text):
        yield _date(found, int(found[1]), int(found[3]), int(found[4]))
    yield from map(_numeric_date, _NUMERIC.finditer(text))
    for pattern in _named_month_patterns():
        for found in pattern.finditer(text):
            day, year = (int(found.groupdict().get(part) or 0) for part in ("day", "year"))
            name = found["month"]
            value = _date(found, year, months().get(fold(name), 0), day)
            if not (day or year):
                lead = text[max(found.start() - 8, 0) : found.start()]
                value.certain = bool(_BEFORE_A_MONTH.search(lead))
            # "5 may apply" and "2 sept" are no dates.
            if year or name not in ("may", "march", "mar", "ago", "sept"):
                yield value


@cache
def _named_month_patterns() -> list[re.Pattern[str]]:
    initials = "".join({name[0] for name in months()})
    month = rf"(?=[{initials}])(?P<month>{'|'.join(months())})\b"
    patterns = (
        rf"(?<![\w:.,]){_DAY}\.?[ -](?:of |de )?{month}(?:\.?{_YEAR})?",
        rf"\b{month}(?:\.? (?:the )?{_DAY})?(?:\.?{_YEAR})?",
    )
    return [re.compile(pattern, re.IGNORECASE) for pattern in patterns]


def _date(found: re.Match[str], year: int, month: int, day: int) -> Value:
    """A part that the text leaves out is 0."""
    own = f"date {year}-{month}-{day}"
    implies = {f"date {y}-{month}-{d}" for y in (year, 0) for d in (day, 0)}
    implies |= {f"number {year}", f"number {day}"} - {"number 0"}
    # The evidence may give the year once, and apart from its days.
    in_pieces = {f"only date 0-{month}-{day}", f"number {year}"}
    return Value(*found.span(), {own}, implies, [in_pieces])


def _numeric_date(found: re.Match[str]) -> Value:
    """Either number in "03/04/2024" may be the month, yet it is not "04/03/2024"."""
    first, second, year = int(found[1]), int(found[3]), int(found[4])
    if year < 100:
        year += 2000 if year < 50 else 1900
    if first > 12 or found[2] == ".":
        return _date(found, year, second, first)
    if second > 12:
        return _date(found, year, first, second)
    one, other = _date(found, year, first, second), _date(found, year, second, first)
    fallbacks = [{f"only {form}"} for form in one.forms | other.forms]
    written = f"date {first}/{second}/{year}"
    return Value(*found.span(), {written}, one.implies | other.implies, fallbacks)


def find_times(text: str) -> Iterator[Value]:
    for found in _TIME.finditer(text):
        if not (found["minute"] or found["half"] or found["clock"]):
            continue
        hour, minute = int(found["hour"]), int(found["minute"] or 0)
        hours = [hour % 24]
        if found["half"]:
            hours = [hour % 12 + 12 * (found["half"] in "pP")]
        elif hour <= 12 and not found["hour"].startswith("0"):
            hours.append((hour + 12) % 24)
        yield _time(found, hours, minute)
    for found in _NAMED_TIME.finditer(text):
        value = _time(found, [12 if found[1] else 0], 0)
        value.certain = False
        yield value


def _time(found: re.Match[str], hours: list[int], minute: int) -> Value:
    forms = {f"time {hour}:{minute}" for hour in hours}
    # The "5" of "5 to 9 pm" is read as a number.
    numbers = {f"number {n}" for n in (hours[0], hours[0] % 12 or 12) if not minute}
    return Value(*found.span(), forms, numbers)
