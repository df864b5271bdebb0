"""The names of units, currencies, months and large numbers from Babel, and unit sizes from Pint.

Each table is built on first use, since the two libraries are slow to load.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from itertools import product
from typing import Literal, NamedTuple

from robust_rag.prompts.language import detector

LANGUAGES = ("en", "de", "es", "fr")
_WIDTHS: tuple[Literal["long", "short"], ...] = ("long", "short")
# Each is the name of a unit both in Babel and, with spaces for hyphens, in Pint.
_UNITS = (
    "microgram milligram gram kilogram tonne ounce pound nanometer millimeter centimeter meter "
    "kilometer inch foot yard mile square-meter square-kilometer square-foot square-mile hectare "
    "acre milliliter deciliter liter cubic-meter gallon millisecond second minute hour day week "
    "month year decade century mile-per-hour kilometer-per-hour celsius fahrenheit watt kilowatt "
    "megawatt kilowatt-hour kilocalorie volt hertz megahertz gigahertz kilobyte megabyte gigabyte "
    "terabyte percent"
)
_OTHER_SPELLINGS = {
    "microgram": "mcg",
    "pound": "lbs",
    "hour": "hrs",
    "minute": "mins",
    "day": "tagen",
    "month": "monaten",
    "year": "jahren,année,années",
    "percent": "per cent,pct",
}
# Babel has only the full names, such as "US dollars".
_CURRENCIES = {
    "USD": "$,us$,dollar,dollars,dólar,dólares",
    "EUR": "€",
    "GBP": "£,pound,pounds,pfund,libras,livres",
    "JPY": "¥,yen",
    "INR": "₹,rupees",
    "CHF": "franken,francs",
}
_ALSO_WORDS = "in a c d j w s ac ha dec to go mo wo mon once pie pies"
"""Babel abbreviates units like this, but after a number they are more often something else."""


class Unit(NamedTuple):
    """An amount in this unit is `amount * size + offset` in the base unit of its dimension."""

    dimension: str
    size: float = 1
    offset: float = 0


def fold(text: str) -> str:
    """The text without case and accents."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def unit_key(name: str) -> str:
    return re.sub(r"[\s.-]", "", fold(name))


def language_of(text: str) -> str:
    """Which of the four languages the text is in. A doubtful text counts as English."""
    text = " ".join(text.encode(errors="replace").decode().split())
    best = detector().detect(text or ".", k=1)[0]
    return str(best["lang"]) if best["lang"] in LANGUAGES and best["score"] > 0.5 else "en"


@cache
def units() -> dict[str, set[Unit]]:
    """What each name may stand for, by its `unit_key`: "pounds" is a mass or money."""
    from babel.numbers import get_currency_name
    from babel.units import format_unit
    from pint import UnitRegistry

    registry: UnitRegistry = UnitRegistry()
    names: dict[Unit, list[str]] = defaultdict(list)
    for name in _UNITS.split():
        zero, one = (registry.Quantity(n, name.replace("-", " ")).to_base_units() for n in (0, 1))
        dimension = name if name == "percent" else str(one.units)
        unit = Unit(dimension, one.magnitude - zero.magnitude, zero.magnitude)
        names[unit] += _OTHER_SPELLINGS.get(name, name).split(",")
        for locale, count, width in product((*LANGUAGES, "en_GB"), (1, 2), _WIDTHS):
            names[unit].append(format_unit(count, name, width, locale=locale).lstrip("12"))
    for code, short_names in _CURRENCIES.items():
        names[Unit(code)] += [code, *short_names.split(",")]
        names[Unit(code)] += [get_currency_name(code, *each) for each in product((1, 2), LANGUAGES)]
    names[Unit("USD", 0.01)] = names[Unit("EUR", 0.01)] = ["cents"]
    names[Unit("times")] = ["times", "mal", "vez", "veces", "fois"]

    table = defaultdict(set)
    for unit, spellings in names.items():
        for key in set(map(unit_key, spellings)) - set(_ALSO_WORDS.split()):
            table[key].add(unit)
    return dict(table)


@cache
def scales(language: str) -> dict[str, int]:
    """Words such as "million" and "Mrd". The language decides how much a "billion" is."""
    from babel.numbers import format_compact_decimal

    table = {}
    for locale, power, count, width in product(
        (*LANGUAGES[::-1], language), (3, 6, 9, 12), (1, 2), _WIDTHS
    ):
        written = format_compact_decimal(count * 10**power, format_type=width, locale=locale)
        if found := re.fullmatch(r"[12]\s*(\D+)", written):
            table[unit_key(found[1])] = 10**power
    return table | {"hundred": 100, "mn": 10**6, "bn": 10**9}


@cache
def months() -> dict[str, int]:
    """The number of each month by its name or abbreviation, in lower case."""
    from babel.dates import get_month_names

    table = {}
    for locale in LANGUAGES:
        for names in (get_month_names(w, locale=locale) for w in ("wide", "abbreviated")):
            for number, name in names.items():
                table[name.lower().rstrip(".")] = table[fold(name).rstrip(".")] = number
    return table
