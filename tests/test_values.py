"""Values and names are compared by what they mean, in four languages."""

import subprocess
import sys
from datetime import date

import pytest
from babel.dates import format_date
from babel.numbers import format_decimal
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_rag.check.matching import agree, exactly, gives, mentions, same
from robust_rag.check.values import confused_names, find_values, in_units_of, unsupported_values

SEEDED = settings(derandomize=True, deadline=None)
QUESTION = "What is it?"

EQUAL_VALUES = [
    ("$5M", "$5 million"),
    ("€2bn", "2,000,000,000 euros"),
    ("USD 40", "40 dollars"),
    ("50 cents", "$0.50"),
    ("1.5 kg", "1500 grams"),
    ("2,5 mg", "2.5 mg"),
    ("250 ml", "0.25 litres"),
    ("1 1/2 hours", "90 minutes"),
    ("half an hour", "30 minutes"),
    ("5 miles", "8 km"),
    ("20 °C", "68 degrees Fahrenheit"),
    ("60 km/h", "60 kilometres per hour"),
    ("5 mg/kg", "5 milligrams per kilogram"),
    ("24 months", "2 years"),
    ("drei Wochen", "21 days"),
    ("treinta y cinco días", "5 weeks"),
    ("quatre-vingt-dix jours", "90 Tage"),
    ("12%", "twelve per cent"),
    ("two hundred and six", "206"),
    ("10 000", "10,000"),
    ("twice a year", "two times per year"),
    ("zweimal pro Jahr", "deux fois par an"),
    ("3 March 2021", "March 3rd, 2021"),
    ("3 March 2021", "2021-03-03"),
    ("14.07.2020", "14 de julio de 2020"),
    ("5:30 pm", "17.30 Uhr"),
    ("9h15", "9:15 a.m."),
    ("KT-4471", "KT4471"),
    ("O+", "O positive"),
]
DIFFERENT_VALUES = [
    ("O+", "O-"),
    ("A+", "A-"),
    ("AB-", "AB+"),
    ("C++", "C#"),
    ("$5M", "$5"),
    ("5 million", "5 billion"),
    ("£50", "€50"),
    ("1,5 mg", "15 mg"),
    ("1,500 mg", "1.5 mg"),
    ("5 mg", "5 mg/kg"),
    ("5 mg", "5 g"),
    ("50 km", "50 km/h"),
    ("-4 °C", "4 °C"),
    ("23 months", "2 years"),
    ("twice a year", "five times a year"),
    ("twice a year", "twice a month"),
    ("$9 a month", "$9 a year"),
    ("3 March 2021", "4 March 2021"),
    ("3 March 2021", "3 March 2012"),
    ("05/06/2024", "06/05/2024"),
    ("9 am", "9 pm"),
    ("KT-4471", "KX-4471"),
    ("4B", "4C"),
    ("2.10.1", "2.1.10"),
    ("ana@example.com", "eva@example.com"),
]
DIFFERENT_NAMES = [
    ("Building A", "Building B"),
    ("vitamin A", "vitamin D"),
    ("Henry V", "Henry VI"),
    ("Alexander Smith", "Alexandra Smith"),
    ("Julia Brandt", "Julian Brandt"),
    ("Halden Labs", "Holden Labs"),
]
OTHER_PLACES = [("Virginia", "West Virginia"), ("Mexico", "New Mexico"), ("C", "C++")]


def both_ways(pairs):
    return [*pairs, *(pair[::-1] for pair in pairs)]


@pytest.mark.parametrize(("first", "second"), both_ways(EQUAL_VALUES))
def test_a_value_matches_its_other_forms(first, second):
    assert same(first, second, QUESTION)
    assert exactly(first, [second])
    assert mentions(f"We agreed on {first} in the end.", [second])
    assert gives(f"We agreed on {first} in the end.", second, QUESTION)
    assert unsupported_values(first, second) == []


@pytest.mark.parametrize(
    ("first", "second"), both_ways(DIFFERENT_VALUES + DIFFERENT_NAMES + OTHER_PLACES)
)
def test_different_answers_do_not_match(first, second):
    assert not agree(first, second, QUESTION)
    assert not same(first, second, QUESTION)
    assert not exactly(first, [second])
    assert not mentions(f"We agreed on {first} in the end.", [second])
    assert not gives(f"We agreed on {first} in the end.", second, QUESTION)


@pytest.mark.parametrize(
    ("short", "long"),
    [("14", "14 kg"), ("2021", "2021-03-03"), ("March 2021", "3/14/2021"), ("$35", "$35 a month")],
)
def test_a_less_precise_answer_is_the_same_answer(short, long):
    assert same(short, long, QUESTION)
    assert unsupported_values(short, long) == []


def test_the_order_of_a_score_matters():
    assert not same("3-1", "1-3", QUESTION)


def test_the_question_tells_the_language_of_a_short_answer():
    assert same("1.500", "1500", "Wie viele Mitarbeiter hat die Firma?")
    assert not same("1.500", "1500", "How much does the parcel weigh?")


@pytest.mark.parametrize(("first", "second"), both_ways(DIFFERENT_VALUES))
def test_a_changed_value_is_named(first, second):
    assert unsupported_values(f"We chose {first} then.", f"We chose {second} then.") == [first]


@pytest.mark.parametrize(
    ("claim", "evidence"),
    [
        ("1. Open the lid [2].\n2) Wait, as passages 3 and 4 say.", "Open the lid and wait."),
        ("Step 2: one of them is the first one to go.", "Someone goes."),
        ("You may apply once you have a contract.", "Apply with your contract."),
        ("It weighs 14 kg.", "| Weight (kg) |\n| 14 |"),
        ("It costs $35 a month.", "The monthly fee is $35."),
        ("About 200 came, and paid $1.2 million.", "The 195 guests paid $1,234,000."),
        ("It raised $5 million.", "It raised between $5 and 10 million."),
        ("It is open from 5 to 9 pm.", "Hours: 17:00-21:00"),
        ("It opened on 3 March 2021.", "News of 2021: it opened on March 3."),
        ("See example.com.", "See https://www.example.com/help?page=2."),
        ("Die Gebühr beträgt 1.250,50 Euro.", "The fee is €1,250.50."),
        ("Die Firma hat zwei Milliarden verdient.", "The firm earned 2 billion."),
        ("La empresa tiene once oficinas en el país.", "The firm has 11 offices."),
    ],
)
def test_a_faithful_claim_has_no_unsupported_values(claim, evidence):
    assert unsupported_values(claim, evidence) == []


@pytest.mark.parametrize(
    ("claim", "evidence", "expected"),
    [
        ("It opened on 3 March 2021.", "It opened in 2021.", ["3 March 2021"]),
        ("It opened in June.", "It opened in July.", ["June"]),
        ("She has three sons and 2 cats.", "She has two sons.", ["three"]),
        ("The term is one year.", "The term is 18 months.", ["one year"]),
        ("Die Frist beträgt vierzehn Tage.", "Die Frist beträgt 30 Tage.", ["vierzehn Tage"]),
        ("There is a $40 fee.", "There is a $25 fee.", ["$40"]),
        ("There is a USD 40 fee.", "There is a USD 25 fee.", ["USD 40"]),
        ("You get two €40 vouchers.", "You get two €25 vouchers.", ["€40"]),
        ("See example.com/b.", "See example.com/a.", ["example.com/b"]),
    ],
)
def test_an_added_value_is_named(claim, evidence, expected):
    assert unsupported_values(claim, evidence) == expected


@pytest.mark.parametrize(("name", "other"), both_ways(DIFFERENT_NAMES))
def test_a_name_is_paired_with_its_look_alike(name, other):
    question = f"What about {name}?"
    assert confused_names(question, f"We know {other} well.") == [(name, other)]
    assert confused_names(question, f"We know {other} and {name} well.") == []


@pytest.mark.parametrize(
    ("text", "evidence"),
    [
        ("Who runs Halden's labs?", "HALDEN LABS is run by Greta."),
        ("Where is José Núñez?", "Jose Nunez is away."),
        ("Who met Greta Simms?", "Peter Simms met nobody."),
        ("There is a fee.", "These are the fees."),
        ("Die Kosten trägt der Mieter.", "Die Posten zahlt der Meter."),
        ("Er kennt die Europäische Union.", "Das Recht der Europäischen Union gilt."),
        ("Can I go?", "Plan B can go."),
    ],
)
def test_other_differences_are_no_confusion(text, evidence):
    assert confused_names(text, evidence) == []


LOCALES = st.sampled_from(["en", "de", "es", "fr"])


@SEEDED
@given(st.dates(date(1000, 1, 1), date(2999, 1, 1)), LOCALES, st.sampled_from(["long", "medium"]))
def test_a_date_is_read_in_every_language(day, locale, length):
    written = format_date(day, length, locale)
    assert unsupported_values(day.isoformat(), written) == []
    assert unsupported_values(written, day.replace(day=day.day % 28 + 1).isoformat()) == [written]


@SEEDED
@given(st.integers(1, 10**10), LOCALES)
def test_an_amount_is_read_with_every_language_s_separators(cents, locale):
    written = format_decimal(cents / 100, "#,##0.00", locale) + " €"
    assert unsupported_values(written, f"{cents} cents") == []
    assert unsupported_values(written, f"{cents + 1} cents") == [written]


PIECES = "0 1 12 500 2021 ٣ ² . , : - / $ % + # @ a A O M h kg per one million May İ ß \n \0 \ud800"
TEXTS = st.lists(st.sampled_from([*PIECES.split(" "), " ", " ", " "]), max_size=30).map("".join)


@settings(SEEDED, max_examples=300)
@given(TEXTS | st.text())
def test_a_text_supports_itself(text):
    assert unsupported_values(text, text) == []
    assert confused_names(text, text) == []
    assert agree(text, text, QUESTION)


@SEEDED
@given(TEXTS, TEXTS)
def test_sameness_is_symmetric(first, second):
    assert same(first, second, QUESTION) == same(second, first, QUESTION)


@SEEDED
@given(TEXTS)
def test_values_do_not_overlap(text):
    edges = [edge for value in find_values(text) for edge in (value.start, value.end)]
    assert edges == sorted(edges)


def test_a_very_long_number_is_compared_digit_by_digit():
    assert unsupported_values("7" * 60_000, "7" * 59_999 + "8") == ["7" * 60_000]


def test_the_libraries_load_on_first_use_and_torch_never():
    script = """
import sys
from robust_rag.check.values import unsupported_values
assert not {"babel", "pint", "rapidfuzz"} & set(sys.modules)
print(unsupported_values("5 kg", "five grams"), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['5 kg'] False\n"


@pytest.mark.parametrize(
    ("claim", "evidence", "expected"),
    [
        ("Give 49 days of notice.", "Notice is seven weeks.", "Give seven weeks of notice."),
        ("Give 48 hours of notice.", "Notice is seven weeks.", "Give 48 hours of notice."),
        ("It lasts 2 years.", "It lasts 24 months, or 2 years.", "It lasts 2 years."),
    ],
)
def test_an_amount_is_put_in_the_unit_of_its_evidence(claim, evidence, expected):
    assert in_units_of(claim, evidence) == expected
