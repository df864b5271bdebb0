"""Sentences, their offsets, and the quote around a position."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_rag.sentences import sentence_at, split_sentences

PIECES = [*'AB ab.\n\r\t1,?é東。😀"“”()\ud800\x00\xa0', "Dr. ", "It is so. ", "long " * 150]
TEXT = st.lists(st.sampled_from(PIECES), max_size=200).map("".join)


def texts(text, language="en"):
    return [sentence.text for sentence in split_sentences(text, language)]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["Dr. J. K. Lee paid $3.50.", "60% agreed.", 'She said "Stop. Now."']),
        ("de", ["Er kam am 3. Oktober bzw. Anfang Oktober.", "Über Nacht blieb er."]),
        ("es", ["La Sra. García llegó.", "¿Quién la vio?", "Él no."]),
        ("fr", ["Dupont habite au 3, av. Foch.", "Où est-il ?", "À Paris."]),
    ],
)
def test_abbreviations_end_no_sentence(language, sentences):
    assert texts(" ".join(sentences), language) == sentences


def test_a_line_break_ends_a_sentence():
    assert texts("Opening hours\r\n  nine to six\n\n") == ["Opening hours", "nine to six"]


def test_a_long_line_is_split_at_its_sentences_alone():
    sentences = [f"Émile paid Dr. Lee {number} euros." for number in range(500)]
    assert texts(" ".join(sentences)) == sentences


@settings(derandomize=True, deadline=None)
@given(TEXT)
def test_offsets_point_at_the_sentences_and_no_text_is_lost(text):
    sentences = split_sentences(text)
    assert all(text[each.start : each.end] == each.text for each in sentences)
    assert "".join("".join(texts(text)).split()) == "".join(text.split())


@pytest.mark.parametrize("word", ["Kobalt", "lies", "north"])
def test_a_quote_is_its_own_sentence_from_the_first_word_to_the_last(word):
    text = "Onhava is the capital. " * 100 + "Kobalt lies in the north. It is cold."
    assert sentence_at(text, text.index(word)) == "Kobalt lies in the north."


def test_a_cut_quote_has_ellipses():
    text = "very " * 500 + "Onhava " + "far " * 500
    quote = sentence_at(text, text.index("Onhava"))
    assert quote.startswith("… very") and quote.endswith("far …")


@settings(derandomize=True, deadline=None)
@given(TEXT, TEXT)
def test_a_quote_is_short_and_holds_its_word(before, after):
    quote = sentence_at(f"{before} Onhava {after}", len(before) + 1)
    assert "Onhava" in quote and len(quote) <= 480 and "\n" not in quote
