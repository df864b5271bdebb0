"""Which questions and passages count as English."""

import pytest

from robust_rag.prompts import read
from robust_rag.prompts.language import language_of
from robust_rag.request import Request

QUESTION, PASSAGE = "Who wrote Dracula?", "Bram Stoker wrote Dracula in 1897."


def missed(*texts):
    return pytest.param(*texts, marks=pytest.mark.xfail(reason="fastText errs", strict=True))


# Model-written pairs of a question and its passage.
FOREIGN = [
    missed("Quelle est la capitale de la France ?", "Paris est la capitale de la France."),
    ("Qui a écrit Germinal ?", "Émile Zola a publié Germinal en 1885 après un séjour à Anzin."),
    ("Combien coûte l'abonnement ?", "L'abonnement coûte douze euros par mois et par personne."),
    missed("Wer schrieb The Lord of the Rings?", "Der Roman wurde von Tolkien geschrieben."),
    ("Was ist die Hauptstadt von Bayern?", "München ist die Hauptstadt von Bayern."),
    ("Wie lange gilt die Garantie?", "Die Garantie gilt für zwei Jahre ab Kaufdatum."),
    ("¿Quién escribió Drácula?", "Bram Stoker escribió la novela en 1897 y la publicó en Londres."),
    ("cual es la capital de peru", "Lima es la capital del Perú y su mayor ciudad."),
    ("¿Hay envío gratis?", "El envío es gratuito para pedidos de más de 30 euros."),
    ("Qual è la capitale d'Italia?", "Roma è la capitale d'Italia."),
    ("Chi ha scritto la Divina Commedia?", "La Divina Commedia fu scritta da Dante nel Trecento."),
    ("Qual é a capital do Brasil?", "Brasília é a capital do Brasil."),
    missed(
        "Quem descobriu o Brasil?", "Cabral chegou ao Brasil em 1500 com uma frota de treze navios."
    ),
    ("Wat is de hoofdstad van Nederland?", "Amsterdam is de hoofdstad van het koninkrijk."),
    missed("Hoeveel kost een abonnement?", "Een abonnement kost tien euro per maand."),
    ("Jaka jest stolica Polski?", "Warszawa jest stolicą Polski."),
    ("Kto napisał Lalkę?", "Powieść napisał Bolesław Prus w 1890 roku."),
    (
        "Türkiye'nin başkenti neresidir?",
        "Ankara, 1923 yılından beri ülkenin başkenti ve büyük bir şehirdir.",
    ),
    ("Vad är Sveriges huvudstad?", "Stockholm är Sveriges huvudstad."),
    ("Mikä on Suomen pääkaupunki?", "Helsinki on Suomen pääkaupunki ja maan väkirikkain kunta."),
    ("Apa ibu kota Indonesia?", "Jakarta adalah ibu kota Indonesia."),
    ("Thủ đô của Việt Nam là gì?", "Hà Nội là thủ đô của Việt Nam."),
    ("Кто написал «Войну и мир»?", "Роман написал Лев Толстой."),
    ("Ποια είναι η πρωτεύουσα;", "Η Αθήνα είναι η πρωτεύουσα της Ελλάδας."),
    ("ما هي عاصمة مصر؟", "القاهرة هي عاصمة مصر."),
    ("भारत की राजधानी क्या है?", "नई दिल्ली भारत की राजधानी है।"),
    ("iPhone 15的价格是多少？", "iPhone 15的起售价为5999元。"),
    ("日本の首都はどこですか？", "日本の首都は東京です。"),
    ("한국의 수도는 어디입니까?", "서울은 한국의 수도이다."),
    ("เมืองหลวงของไทยคืออะไร", "กรุงเทพเป็นเมืองหลวงของประเทศไทย"),
]


@pytest.mark.parametrize(("question", "passage"), FOREIGN)
def test_other_languages_are_checked_without_the_english_extractor(question, passage):
    assert "en" not in (language_of(question), language_of(passage))
    for reading in (read(Request(question, PASSAGE)), read(Request(QUESTION, passage))):
        assert (reading.unchecked, reading.kind) == (None, "open")
    assert read(Request(QUESTION, [PASSAGE, passage])).kind == "short"


@pytest.mark.parametrize(
    "question",
    [
        "Who wrote Les Misérables?",
        "What is the capital of Côte d'Ivoire?",
        "Who sang Non, je ne regrette rien?",
        "What does 你好世界 mean?",
        'Is "Paris est une fête" by Hemingway?',
        "Did Ludwig van Beethoven write Für Elise?",
        missed("les misérables author"),
        "rio de janeiro population",
        "la la land director",
        "são paulo mayor",
        "crème brûlée calories",
        "Acme refund window?",
    ],
)
def test_english_questions_with_foreign_words_are_english(question):
    assert language_of(question) == "en"


@pytest.mark.parametrize(
    "passage",
    [
        "Les Misérables",
        "Tokyo (東京都) is the capital of Japan.",
        "Leo Tolstoy (Лев Николаевич Толстой) wrote War and Peace.",
        'Descartes wrote "je pense, donc je suis, est la première vérité qui se présente".',
        "À la recherche du temps perdu is a novel by Marcel Proust.",
        "name: José de la Cruz\ncity: São Paulo\nlang: es\nzone: est",
        "| de | Deutsch |\n| es | Español |\n| et | Eesti |\n| ja | 日本語 |",
        "for el in os.listdir(path):\n    del cache[el]\n    y = est(x, w, z)",
        '{"title": "La vie en rose", "year": 1947}',
        "stainless steel water bottle vacuum insulated leak proof lid dishwasher safe",
        "Δv = α + βt, λ = 2π",
    ],
)
def test_names_quotes_tables_and_code_are_english(passage):
    assert language_of(passage) == "en"


def test_a_passage_that_is_one_foreign_quotation_is_foreign():
    assert language_of('"Die Garantie ist zwei Jahre gültig und wird nicht verlängert."') == "de"


@pytest.mark.parametrize("text", ["", " \n ", "?", "the shop \ud800 opens \x00 at nine"])
def test_empty_and_broken_text_counts_as_english(text):
    assert language_of(text) == "en"
