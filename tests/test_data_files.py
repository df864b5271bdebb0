import csv
import json
import string
import unicodedata
from dataclasses import asdict, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_rag.data.files import read_file
from robust_rag.data.record import Record
from robust_rag.errors import DataError

HEADER = "question,answers,context\n"
ROW = {"question": "Q?", "answers": ["A"], "context": "C."}
LINE = json.dumps(ROW) + "\n"
TABLE = (
    "question,answers,context,false_context,false_answer,subject\n"
    'Who founded Zürn?,Renée Ash|Ash,"Renée Ash did.\nIt grew.",Tom did.,Tom,Zürn\n'
    "When did the mill open?,1871,It opened in 1871.,,,\n"
)
RECORDS = [
    Record(
        "Who founded Zürn?", ("Renée Ash", "Ash"), "Renée Ash did.\nIt grew.",
        "Tom did.", "Tom", "Zürn",
    ),
    Record("When did the mill open?", ("1871",), "It opened in 1871."),
]  # fmt: skip
ROWS = [asdict(record) for record in RECORDS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_file(tmp_path / name)

    return read


def write_table(path, *row):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([HEADER.strip().split(","), row])
    return path


@pytest.mark.parametrize(
    ("subject", "split"),
    [
        ("town 176", "train"),  # bucket 0
        ("town 8", "train"),  # 54
        ("town 17", "validation"),  # 55
        ("town 126", "validation"),  # 69
        ("town 173", "test"),  # 70
        ("town 3", "test"),  # 99
        ("The Town_17!", "validation"),
        ("An  town-126", "validation"),
        ("ＴＯＷＮ １７", "validation"),
        ("Straße", "validation"),
        ("Zu\u0308rn", "train"),
        ("東京", "train"),
        (None, "validation"),
        ("?", "validation"),
    ],
)
def test_split_is_fixed_for_good(subject, split):
    assert Record("Who wrote Dune?", ("A",), "C.", subject=subject).split == split


@settings(deadline=None)
@given(
    words=st.lists(st.text(string.ascii_lowercase, min_size=4), min_size=1),
    article=st.sampled_from(["", "The ", "a ", "AN_"]),
    gap=st.sampled_from(["_", "  ", ", ", "-", "\xa0"]),
    question=st.text(),
)
def test_split_depends_on_the_subjects_words_alone(words, article, gap, question):
    by_question = Record(" ".join(words), ("A",), "C.", source="one")
    by_subject = Record(question, ("B",), "D.", subject=f" {article}{gap.join(words).upper()}?")

    assert by_subject.split == by_question.split


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        pytest.param("q.jsonl", LINES, id="jsonl"),
        pytest.param("q.jsonl", LINES.replace("\n", "\r\n\r\n"), id="jsonl-blank-lines"),
        pytest.param("q.jsonl", LINES.replace("null", "NaN"), id="nan"),
        pytest.param("q.json", LINES, id="lines-named-json"),
        pytest.param("q.json", json.dumps(ROWS, indent=2), id="json"),
        pytest.param("q.jsonl", f"```json\n{LINES}```\n", id="fenced-json"),
        pytest.param("q.csv", TABLE, id="csv"),
        pytest.param("q.csv", f"```\n{TABLE}```", id="fenced-csv"),
        pytest.param("q.csv", TABLE.replace("1871", "\x1b[1;32m1871\x1b[0m"), id="colour-codes"),
        pytest.param("Q.CSV", TABLE.replace("\n", "\r\n"), id="crlf"),
        pytest.param("q.csv", TABLE.replace("\n", "\r"), id="cr"),
        pytest.param("q.csv", "sep=;\n" + TABLE.replace(",", ";"), id="semicolons"),
        pytest.param("q.tsv", TABLE.replace(",", "\t"), id="tabs"),
        pytest.param("q.csv", TABLE.replace(",", ", "), id="spaces"),
        pytest.param("q.csv", f"My quiz,,\n\n{TABLE}\n,,,,,,,\n", id="title-and-blank-rows"),
        pytest.param("q.csv", TABLE + TABLE.splitlines()[0], id="repeated-header"),
        pytest.param("q.csv", TABLE.replace(",,,", ""), id="short-row"),
        pytest.param("q.csv", TABLE.replace("answers", " Answer "), id="answer"),
        pytest.param("q.csv", TABLE.replace("false_", "False "), id="header-spelling"),
        pytest.param("q.csv", TABLE.replace(" ", "\xa0"), id="no-break-spaces"),
        pytest.param("q.csv", unicodedata.normalize("NFD", TABLE), id="decomposed"),
    ],
)
def test_files_read_the_same_however_they_were_saved(read, name, text, encoding):
    assert read(name, text, encoding) == [replace(record, source=name) for record in RECORDS]


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ("Ash, Renée", ("Ash, Renée",)),
        ("a | b||a", ("a", "b")),
        ('["a|b", "\\u00e9\\/"]', ("a|b", "é/")),
        ("['a, b', \"O'Dell\\xa0II\"]", ("a, b", "O'Dell II")),
        ("['a' 'b'\n 'c']", ("a", "b", "c")),
        ("[1871, 2.50]", ("1871", "2.50")),
        ("007", ("007",)),
        ("None", ("None",)),
        ("[18F]FDG", ("[18F]FDG",)),
    ],
)
def test_answers_in_a_cell(tmp_path, cell, answers):
    assert read_file(write_table(tmp_path / "q.csv", "Q?", cell, "C."))[0].answers == answers


@pytest.mark.parametrize(
    ("value", "answers"),
    [('"a|b"', ("a|b",)), ("0", ("0",)), ("2.50", ("2.50",)), ('[7, "seven"]', ("7", "seven"))],
)
def test_answers_in_json(read, value, answers):
    assert read("q.jsonl", LINE.replace('["A"]', value))[0].answers == answers


def test_short_contexts_are_read(read):
    header = HEADER.strip() + ",false_answer,Short context,short_false_context\n"

    (record,) = read("q.csv", header + "Q?,A,C.,B,It is A.,It is B.\n")

    assert (record.short_context, record.short_false_context) == ("It is A.", "It is B.")


def test_an_unhelpful_context_is_read(read):
    header = HEADER.strip() + ",Unhelpful context\n"
    (record,) = read("q.csv", header + "Q?,A,C.,\"['D.', 'E.']\"\n")
    assert record.unhelpful_context == "D.\n\nE."


def test_a_list_of_passages_is_joined(read, tmp_path):
    passages = ["One.", "Two."]
    (from_json,) = read("q.json", json.dumps(ROW | {"context": passages}))
    (from_table,) = read_file(write_table(tmp_path / "q.csv", "Q?", "A", passages))

    assert from_json.context == from_table.context == "One.\n\nTwo."


@pytest.mark.parametrize(
    "context",
    ["word " * 50_000 + "end", "[1] A note | more [2]", '"Hi", he said;\tok', "東京\u2028Пибо ✅"],
    ids=["long", "brackets", "quotes", "scripts"],
)
def test_a_passage_is_kept_as_written(tmp_path, context):
    assert read_file(write_table(tmp_path / "q.csv", "Q?", "A", context))[0].context == context


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.jsonl", f"{LINE}\n{LINE[:-2]}\n{LINE}", ", line 3: not valid JSON"),
        ("q.jsonl", f"```\n{LINE}7\n```", ", line 3: expected an object"),
        ("q.jsonl", f"{LINE}7\n", ", line 2: expected an object"),
        ("q.json", json.dumps([ROW, ROW | {"answers": [" "]}]), ", row 2: 'answers' is empty"),
        ("q.json", json.dumps({"data": [ROW]}), ", line 1: 'question' is missing; found ['data']"),
        ("q.json", json.dumps(ROW | {"answers": True}), ", line 1: 'answers' must be text"),
        ("q.json", json.dumps(ROW | {"question": ["a", "b"]}), ", line 1: 'question' must be one"),
        ("q.json", json.dumps(ROW | {"answer": "B"}), ", line 1: has both 'answers' and 'answer'"),
        ("q.json", json.dumps(ROW | {"false_context": "F."}), ", line 1: 'false_context' needs"),
        ("q.json", json.dumps(ROW | {"short_false_context": "F."}), ", line 1: 'short_false_"),
        ("q.json", "", ": the file holds no questions"),
        ("q.csv", HEADER, ": the file holds no questions"),
        ("q.csv", "Q?,A,C.\n", ": no line names the columns"),
        ("q.csv", "question,answers\nQ?,A\n", ", line 1: 'context' is missing"),
        ("q.csv", f'Quiz\n{HEADER}Q?,A,"C\nD"\n\nQ?,A\n', ", line 6: 'context' is empty"),
        ("q.csv", f"{HEADER}Q?,A,One, two.\n", ", line 2: 4 cells under 3 column names"),
        ("q.csv", f'{HEADER}Q?,A,"C\nQ?,A,C\n', ", line 2: unbalanced quotes"),
        ("q.csv", f'{HEADER}Q?,"[a, b]",C\n', ", line 2: cannot read the answers [a, b]"),
        ("q.csv", f"{HEADER}Q?,['\\x'],C\n", ", line 2: the list in 'answers' is malformed"),
        ("q.xlsx", "", ": a question file's name ends in one of .jsonl"),
    ],
)
def test_errors_name_the_file_the_place_and_the_cause(read, name, text, message):
    with pytest.raises(DataError) as error:
        read(name, text)

    assert name + message in str(error.value)


def test_a_legacy_code_page_is_refused_and_not_guessed(read):
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read("q.csv", TABLE, "cp1252")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DataError, match=r"gone\.csv: cannot be read"):
        read_file(tmp_path / "gone.csv")


WIDE = "question,answers,context,false_context,false_answer,subject\n"


@pytest.mark.parametrize(
    "text",
    [
        WIDE + "Q?,Paris,The capital, since 987, is Paris.\n",
        WIDE + "Q?,Paris,It is Paris, France,,,\n",
        WIDE + "Q?,Paris,It is Paris, on the Seine.,,\n",
        WIDE + "Q?,Paris,It is Paris,France,,,\n",
        WIDE + "Q?, Paris, It is Paris, on the Seine.\n",
        WIDE + "Q?,Paris, France,It is Paris.\n",
        WIDE + "Q?,Paris,Paris has 2,100,000 people.\n",
        WIDE.replace(",", ";") + "Q?;Paris;It is Paris; it was Vichy.\n",
        "question,answers,context,notes\nQ?,Paris,It is Paris, on the Seine.\n",
    ],
)
def test_an_unquoted_delimiter_never_cuts_a_cell_short(tmp_path, text):
    (tmp_path / "q.csv").write_text(text)
    with pytest.raises(DataError, match=r"line 2: .* Put double quotes"):
        read_file(tmp_path / "q.csv")


@pytest.mark.parametrize(
    "row",
    [
        'Q?,Paris,"It is Paris, on the Seine."',
        'Q?,Paris,"It is Paris, on the Seine.",It is Nice.,Nice,',
        'Q?, Paris, "It is Paris, on the Seine.", It is Nice., Nice',
        'Q?, Paris, "It is Paris, on the Seine.",, "1,000"',
    ],
)
def test_a_quoted_delimiter_is_text_in_a_row_of_any_length(tmp_path, row):
    (tmp_path / "q.csv").write_text(WIDE + row)
    assert read_file(tmp_path / "q.csv")[0].context == "It is Paris, on the Seine."
