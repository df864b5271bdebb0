"""Numbers with their sign, scale, unit and rate, as in "-5 °C", "$5M" and "twice a year"."""

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from itertools import product, zip_longest

from robust_rag.check.values.numerals import Numeral, find_numerals
from robust_rag.check.values.value import Size, Value
from robust_rag.check.values.vocabulary import Unit, scales, unit_key, units

_LEAD = re.compile(
    r"""(?P<hedge>\b(?:about|around|approximately|roughly|nearly|almost|over|than|etwa|rund|fast
        |über|knapp|unos|casi|más\ de|environ|près\ de|plus\ de)\ )?
    (?P<minus>(?<![\w%.,)\0])[-−]|\bminus\ )?
    (?:(?P<currency>(?:US)?[$£€¥₹]|\b(?:USD|EUR|GBP|JPY|INR|CHF))\s?)?\Z""",
    re.IGNORECASE | re.VERBOSE,
)
_NAME_PART = re.compile(r"[\s-]?(?:%|[$£€¥₹](?!\d)|°\s?[CF]\b|[^\W\d_]{1,20}+[23]?(?!\w))")
_DIGIT = re.compile(r" ?\d")
_BEFORE_UNIT = re.compile(r"(?:st|nd|rd|th)\b|\.? (?:de |d['’](?=euro))|\.(?= (?:[€$]|Euro|USD))")
_PER = re.compile(r" ?/ ?| (?:per|an?|each|every|pro|im|am|je|por|al|par) ")
_RANGE = re.compile(r" ?[-–] ?| (?:to|and|or|bis|und|a|y|à|et) ")
_STOCK_PHRASE = re.compile(r"(?:seven|7) days a week|24/7|(?<=24/)7|two-factor")
_TIME = "second"


@dataclass(frozen=True)
class _Quantity:
    start: int
    end: int
    numeral: Numeral
    scale: float
    """It is negative after a minus sign."""
    units: frozenset[Unit]
    per: Unit | None
    hedged: bool


def find_quantities(text: str, language_at: Callable[[int], str]) -> Iterator[Value]:
    quantities: list[_Quantity] = []
    for numeral in find_numerals(text, language_at):
        if quantities and numeral.start < quantities[-1].end:
            continue
        quantity = _read(text, numeral, language_at)
        is_article = text[numeral.start : numeral.end].lower() in ("a", "an")
        # In "a USD 40 fee", the currency belongs to the number after it.
        has_unit = quantity.end > numeral.end and not _DIGIT.match(text, quantity.end)
        if has_unit or not is_article:
            quantities.append(quantity)
    for quantity, following in zip_longest(quantities, quantities[1:]):
        value = _value(text, quantity)
        if following and _RANGE.fullmatch(text, quantity.end, following.start):
            _share_unit(text, value, quantity, following)
        yield value


def _read(text: str, numeral: Numeral, language_at: Callable[[int], str]) -> _Quantity:
    lead = _LEAD.search(text, max(numeral.start - 20, 0), numeral.start)
    assert lead
    start = lead.end("hedge") if lead["hedge"] else lead.start()
    unit_name = unit_key(lead["currency"] or numeral.unit)
    end, scale = numeral.end, 1

    name, name_end = _name_at(text, end, scales("en"))
    # Without a currency, "5m" is a length and "5B" is a flat.
    if len(name) > 1 or (name and (unit_name or text[end:name_end] in ("k", "K", "M"))):
        end, scale = name_end, scales(language_at(end))[name]
    if not unit_name:
        filler = _BEFORE_UNIT.match(text, end)
        if filler and filler[0].isalpha():
            end = filler.end()  # "The 5th day" is no duration.
        else:
            unit_name, unit_end = _name_at(text, filler.end() if filler else end, units())
            if unit_name == "an" and numeral.amounts != (1,):
                unit_name = ""  # It is a year only in the French "un an".
            end = unit_end if unit_name else end
    per = None
    if unit_name and (joint := _PER.match(text, end)):
        name, name_end = _name_at(text, joint.end(), units())
        if name:
            per, end = max(units()[name]), name_end
    own = frozenset(units().get(unit_name, ()))
    sign = -1 if lead["minus"] else 1
    return _Quantity(start, end, numeral, sign * scale, own, per, bool(lead["hedge"]))


def _name_at(text: str, start: int, names: Container[str]) -> tuple[str, int]:
    """The longest of the names, of up to three words, that starts here, and where it ends."""
    longest, end = ("", start), start
    for _ in range(3):
        if not (part := _NAME_PART.match(text, end)):
            break
        end = part.end()
        if (key := unit_key(text[start:end])) in names:
            longest = key, end
    return longest


def _value(text: str, quantity: _Quantity) -> Value:
    value = Value(quantity.start, quantity.end, set(), certain=_is_certain(text, quantity))
    for written, unit in product(quantity.numeral.amounts, quantity.units or [Unit("number")]):
        amount, per = written * quantity.scale, quantity.per
        number = f"number {amount:.15g}"
        if per and (compound := _compound(unit, per)):
            unit, per = compound, None
        base = amount * unit.size + unit.offset
        plain = f"{unit.dimension} {base:.12g}" if quantity.units else number
        own = f"{plain} per {per}" if per else plain
        value.forms.add(own)
        value.dimensions.add(unit.dimension)
        value.implies |= {number, plain}
        # A table may give the unit or the rate in its heading.
        value.fallbacks += [{f"only {plain}"}, {f"only {number}"}]
        if not per:
            margin = _margin(quantity, written) * abs(quantity.scale) * unit.size
            value.sizes.append(Size(unit.dimension, base, unit.size, margin))
    return value


def _compound(unit: Unit, per: Unit) -> Unit | None:
    """A dose per kilogram and a speed are dimensions of their own. A price per month is a price."""
    if unit.dimension == "meter" and per.dimension == _TIME and per.size <= 3600:
        return Unit("meter / second", unit.size / per.size)
    if per.dimension == _TIME or unit.dimension.isupper():
        return None
    return Unit(f"{unit.dimension} / {per.dimension}", unit.size / per.size)


def _margin(quantity: _Quantity, written: float) -> float:
    """How far the written number may be from the one that it rounds."""
    step = quantity.numeral.step
    if quantity.hedged and (quantity.units or not 1800 < written < 2100):
        digits = f"{written:.0f}"
        zeros = len(digits) - len(digits.rstrip("0"))
        return min(step * 10**zeros, written / 10)
    return min(step / 2, written * (0.05 if abs(quantity.scale) > 1 else 0.02))


def _is_certain(text: str, quantity: _Quantity) -> bool:
    """A unit makes "one year" a value, but not "a year" or "one day". Nor is "out of 5" one."""
    numeral = quantity.numeral
    word = text[numeral.start : numeral.end].lower()
    if _STOCK_PHRASE.match(text, numeral.start) or text.endswith("out of 5", 0, numeral.end):
        return False
    if numeral.certain or quantity.per:
        return word not in ("a", "an")
    is_idiom = Unit(_TIME, 86_400) in quantity.units or bool(numeral.unit)
    return bool(quantity.units) and word in ("one", "ein", "un") and not is_idiom


def _share_unit(text: str, value: Value, first: _Quantity, second: _Quantity) -> None:
    """The first number of "5 to 10 million euros" may share the scale and unit of the second."""
    if first.end == first.numeral.end:
        shared = replace(first, scale=first.scale * second.scale, units=first.units or second.units)
        reading = _value(text, shared)
        value.forms |= reading.forms
        value.implies |= reading.implies
