"""Statements of a reply, and excerpts of the passages."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_rag.check.documents import Documents
from robust_rag.check.statements import split_statements

TABLE = "| Desk | Width | Price |\n|---|---|---|\n| Ash | 60 cm | $80 |\n| Elm | 80 cm | $110 |"


def excerpt(passages, claim, characters=60):
    documents = Documents(passages)
    return documents.excerpt([unit for unit, _ in documents.matches(claim)][:1], characters)


@pytest.mark.parametrize("table", [TABLE, "Desk\tWidth\tPrice\nAsh\t60 cm\t$80\nElm\t80 cm\t$110"])
def test_a_row_is_read_with_the_names_of_its_columns(table):
    assert excerpt([table], "It costs $110.") == "Desk: Elm; Width: 80 cm; Price: $110."


def test_a_list_item_comes_with_its_title_and_its_lead_in():
    passage = "Travel > Bans\nPack light. You may not bring:\n- [Knives](http://a.example)\n- Pets"
    assert excerpt([passage], "Bring knives.") == "Travel > Bans. You may not bring: Knives."


def test_names_with_their_values_are_no_table_and_a_sign_is_no_quotation():
    units = Documents(["Owner\tAda Lin\nFloor\t4\n> 5 years"]).units
    assert [unit.text for unit in units] == ["Owner Ada Lin", "Floor 4", "> 5 years"]


@pytest.mark.parametrize(
    "sentence",
    [
        "Ask your\n[team lead](https://example.com/leads) first.",
        "Enter it in [HR\n  Links](https://example.com/hr) first.",
        "- Every traveller who books a train on the day\n  must ask first.",
    ],
)
def test_a_sentence_that_a_formatter_wrapped_stays_whole(sentence):
    assert len(Documents([f"Travel\n{sentence}"]).units) == 2


def test_a_wrapped_line_stays_one_sentence():
    passage = "Staff who have worked here for a full year may\nnot take unpaid leave in June."
    assert excerpt([passage], "unpaid leave") == passage.replace("\n", " ")


def test_other_passages_do_not_change_an_excerpt():
    passage, filler = "The kettle holds two litres.", [f"Room {n} has a lamp." for n in range(900)]
    claim = "The kettle holds two litres of water."
    assert excerpt([*filler, passage], claim) == excerpt([passage], claim) == passage


@pytest.mark.parametrize(
    ("reply", "texts"),
    [
        ("## Steps\n1. Open it. Wait.\n2. **Close** it [1].", ["Open it.", "Wait.", "Close it."]),
        ("You need:\n- a pen", ["You need:", "You need: a pen"]),
        ("Based on the provided context, no, it is not.", ["No, it is not."]),
        ("Run:\n```sh\nmake all. now\n```", ["Run:", "make all. now"]),
        ("Anything else? Ask Dr. Lee.", ["Ask Dr. Lee."]),
        ("# Paris", ["Paris"]),
        (
            "Das gilt z. B. ab dem 12. Dezember für alle.",
            ["Das gilt z. B. ab dem 12. Dezember für alle."],
        ),
    ],
)
def test_statements(reply, texts):
    assert [statement.text for statement in split_statements(reply)] == texts


@pytest.mark.parametrize(
    ("reply", "says_yes"),
    [
        ("Yes.", True),
        ("Oui, bien sûr.", True),
        ("No", False),
        ("No one may.", None),
        ("No se puede.", None),
    ],
)
def test_yes_and_no(reply, says_yes):
    assert split_statements(reply)[0].says_yes is says_yes


@pytest.mark.parametrize(
    ("text", "finished"),
    [
        ("It costs 3.", 0),
        ("Ask Dr. Le", 0),
        ("It is red. Th", 0),
        ("It is red. The ", 1),
        ("Red\n", 1),
        ("It is red.It is big. The ", 2),
    ],
)
def test_a_statement_is_finished_once_more_text_follows(text, finished):
    assert len(split_statements(text, whole=False)) == finished


@settings(derandomize=True, deadline=None)
@given(st.text("ab A.:|-#\t\n`1", max_size=200) | st.text(max_size=50).map(lambda text: text * 40))
def test_units_are_ordered_slices_of_a_bounded_size(passage):
    end = 0
    for unit in Documents([passage]).units:
        assert end <= unit.start < unit.end <= len(passage)
        end = unit.end


def test_a_mark_that_closes_an_emphasis_is_no_sentence():
    units = Documents(["Plans\n\n**_NOTE: 120 days must pass before a rating._**"]).units
    assert len(units) == 2 and "120 days" in units[1].text


def test_a_line_of_symbols_alone_is_evidence():
    units = Documents(["Operators:\n- `&&`\n- `*`\n\nThe currency is:\n- €"]).units
    assert [unit.text for unit in units] == ["Operators:", "&&", "*", "The currency is:", "€"]
