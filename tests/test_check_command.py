import csv
import json

import pytest
from typer.testing import CliRunner

from robust_rag import Checker, Passage, cli
from robust_rag.errors import DataError, DiskError, InputError
from robust_rag.reports.checking import check_log
from robust_rag.reports.logs import read_log

QUESTION, FRANCE = "What is the capital of France?", "Paris is the capital of France."
ROW = {"question": QUESTION, "passages": [FRANCE], "reply": "It is Paris."}
ROWS = [ROW, ROW | {"reply": "It is Lyon.", "id": 7}, ROW | {"question": "Hello!", "reply": "Hi."}]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def log(tmp_path):
    return write_lines(tmp_path / "log.jsonl", ROWS)


@pytest.fixture
def checked(monkeypatch):
    """The replies that have reached the checker."""
    replies, check = [], Checker.check
    monkeypatch.setattr(Checker, "check", lambda *args: replies.append(args[-1]) or check(*args))
    return replies


def test_the_command_writes_results_in_the_logs_order_and_a_report(log, tmp_path):
    out = tmp_path / "out"
    run = CliRunner().invoke(cli.app, ["check", str(log), "--out", str(out), "--device", "cpu"])
    assert run.stdout.startswith("Replies: 1 accepted, 1 unsupported, 1 unchecked.\n")
    results = list(map(json.loads, (out / "results.jsonl").read_text().splitlines()))
    assert [(r["place"], r["id"], r["verdict"]) for r in results] == [
        ("line 1", None, "accepted"),
        ("line 2", "7", "unsupported"),
        ("line 3", None, "unchecked"),
    ]
    assert "line 2, id 7" in (out / "report.html").read_text(encoding="utf-8")


def test_an_interrupted_run_resumes(log, tmp_path, checked, monkeypatch):
    check = Checker.check

    def interrupted(*args):
        if checked:
            raise KeyboardInterrupt
        return check(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checker, "check", interrupted)
        check_log(log, tmp_path / "out")
    assert not (tmp_path / "out/results.jsonl").exists()
    resumed = check_log(log, tmp_path / "out")
    assert checked == [row["reply"] for row in ROWS]
    assert resumed == check_log(log, tmp_path / "fresh")


def test_only_a_changed_row_is_checked_again(log, tmp_path, checked):
    check_log(log, tmp_path)
    checked.clear()
    changed = ROW | {"passages": ["Lyon is the capital of France."]}
    results = check_log(write_lines(log, [changed, changed, *ROWS]), tmp_path)
    assert checked == ["It is Paris."]
    assert (results[0]["verdict"], results[2]["place"]) == ("unsupported", "line 3")


def test_a_changed_verifier_checks_every_row_again(log, tmp_path, checked):
    counts = []
    for weights in (b"first", b"first", b"second"):
        (tmp_path / "verifier.safetensors").write_bytes(weights)
        check_log(log, tmp_path / "out", verifier=tmp_path)
        counts.append(len(checked))
    assert counts == [3, 3, 6]


def test_a_failed_write_keeps_the_earlier_results(log, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    check_log(log, tmp_path)
    before = (tmp_path / "results.jsonl").read_bytes()
    monkeypatch.setattr("robust_rag.reports.checking.report_html", full)
    with pytest.raises(DiskError, match="No space"):
        check_log(write_lines(log, [ROW]), tmp_path)
    assert (tmp_path / "results.jsonl").read_bytes() == before


def test_the_log_is_never_overwritten(tmp_path):
    with pytest.raises(InputError, match="would replace"):
        check_log(write_lines(tmp_path / "results.jsonl", ROWS), tmp_path)


def test_half_an_emoji_is_written_as_a_replacement_character(log, tmp_path):
    check_log(write_lines(log, [ROW | {"reply": "It is Paris. \ud83d"}]), tmp_path)
    assert json.loads((tmp_path / "results.jsonl").read_bytes())["text"].endswith("\ufffd")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": QUESTION, "reply": "A."}, "'passages' is missing"),
        (ROW | {"answer": "Paris"}, "both 'reply' and 'answer'"),
        (ROW | {"question": " "}, "is empty"),
        (ROW | {"question": [{"role": "assistant", "content": "Hi."}]}, "must end with"),
        (ROW | {"reply": {"text": "A."}}, "reply must be text"),
        (ROW | {"reply": "a" * 100_001}, "the limit is 100,000"),
        (ROW | {"passages": ["A."] * 1001}, "the limit is 1,000"),
        (ROW | {"passages": ["A.", {"body": "B."}]}, "Passage 2 has no 'text'"),
        (ROW | {"passages": '["A.", "B'}, "cut short"),
        ("text", "expected an object"),
    ],
)
def test_a_bad_row_is_named_before_a_model_is_loaded(log, tmp_path, monkeypatch, row, cause):
    monkeypatch.delattr("robust_rag.loading.load_verifiers")
    with pytest.raises(DataError, match=f"log.jsonl, line 2: .*{cause}"):
        check_log(write_lines(log, [ROW, row]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_empty_log_is_an_error(log):
    with pytest.raises(DataError, match="holds no replies"):
        read_log(write_lines(log, []))


@pytest.mark.parametrize(
    "names",
    [
        ("user_input", "retrieved_contexts", "response"),
        ("Query", "Contexts", "Answer"),
        ("input", "context", "output"),
    ],
)
def test_the_usual_names_are_read_from_a_json_array(tmp_path, names):
    path = tmp_path / "log.json"
    path.write_text(json.dumps([dict(zip(names, ROW.values(), strict=True))], indent=2))
    [row] = read_log(path)
    assert row.conversation == [{"role": "user", "content": QUESTION}]
    assert (row.passages, row.reply) == ([Passage(FRANCE)], "It is Paris.")


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    ("cell", "passages"),
    [
        ("", []),
        ("[]", []),
        ("One, two.\n\nThree.", [Passage("One, two."), Passage("Three.")]),
        ("['One.' 'Two.']", [Passage("One."), Passage("Two.")]),
        (
            '[{"text": "Één.", "source": "a.md"}, "Two."]',
            [Passage("Één.", "a.md"), Passage("Two.")],
        ),
        ("[{'page_content': 'One.', 'metadata': {'source': 'a.md'}}]", [Passage("One.", "a.md")]),
    ],
)
def test_a_spreadsheets_cell_holds_passages_in_any_form(tmp_path, delimiter, cell, passages):
    reply = '["Yes", "no"], or|maybe.\nBye.'
    with (tmp_path / "log.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [["Question", "Context", "Answer"], [QUESTION, cell, reply]]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    [row] = read_log(tmp_path / "log.csv")
    assert (row.place, row.passages, row.reply) == ("line 2", passages, reply)


def test_what_cannot_be_seen_is_evened_out(log):
    row = ROW | {"passages": "It\xa0is \x1b[32mParis\x1b[0m.\0", "reply": "It is\xa0Paris."}
    [read] = read_log(write_lines(log, [row]))
    assert read.passages[0].text == read.reply == "It is Paris."
