import gzip
import hashlib
import json
import re
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from typer.testing import CliRunner

from robust_rag.data import corpus, download
from robust_rag.data.__main__ import app
from robust_rag.data.download import File
from robust_rag.data.readers import single
from robust_rag.data.record import Record
from robust_rag.data.sources import SOURCES, load
from robust_rag.errors import DataError

SCIQ = [
    b'question,correct_answer,support\nWhat melts?,ice,"Ice melts, slowly."\n',
    b"question,correct_answer,support\nWhat melts?,wax,Wax melts.\nWhat boils?,tea,Tea boils.\n",
]


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Put made-up files in a data set's place, in the folder that ROBUST_RAG_DATA names."""
    monkeypatch.setenv("ROBUST_RAG_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(download.pooch, "os_cache", lambda name: tmp_path / "cache")

    def publish(name, *contents, url="upstream"):
        files = []
        for file, content in zip(SOURCES[name].files, contents, strict=True):
            path = tmp_path / "data" / file.path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            files.append(File(file.path, f"{url}/{file.path}", hashlib.sha256(content).hexdigest()))
        monkeypatch.setitem(SOURCES, name, replace(SOURCES[name], files=tuple(files)))

    return publish


@pytest.fixture
def served(publish, tmp_path, monkeypatch):
    """Serve a made-up SciQ on the loopback interface, and give the folder that is served."""
    monkeypatch.delenv("ROBUST_RAG_DATA")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "data")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        publish("sciq", *SCIQ, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path / "data" / "sciq"
        server.shutdown()


def test_nq_takes_the_gold_passage_under_its_title(publish):
    passages = [
        {"title": "Mill", "text": "It grinds.", "isgold": False},
        {"title": "Zürn", "text": "Ash founded it.", "isgold": True},
    ]
    row = {"question": "who founded zürn", "answers": ["Ash", "R. Ash"], "ctxs": passages}
    publish("nq", gzip.compress(json.dumps(row).encode() + b"\n"))

    context = "Zürn\nAsh founded it."
    assert load("nq") == [
        Record("who founded zürn", ("Ash", "R. Ash"), context, subject="Zürn", source="nq")
    ]


def test_xquad_takes_the_article_as_subject(publish):
    row = {"question": "Who built it? ", "answers": [{"text": "Ash"}, {"text": "Ash"}]}
    article = {"title": "Old_Mill", "paragraphs": [{"context": "Ash built it.", "qas": [row]}]}
    publish("xquad", json.dumps({"data": [article]}).encode())

    assert load("xquad") == [
        Record("Who built it?", ("Ash",), "Ash built it.", subject="Old Mill", source="xquad")
    ]


def test_popqa_takes_the_subjects_paragraph_and_drops_short_aliases(publish):
    row = {
        "question": "What is Tom Ash's occupation?",
        "subj": "Tom Ash",
        "s_wiki_title": "Tom Ash (agent)",
        "obj": "spy",
        "possible_answers": json.dumps(["mole", "spy", "op"]),
        "paragraphs": [
            {"title": "Spy", "text": "A spy watches.", "is_supporting": True},
            {"title": "Tom Ash (agent)", "text": "He retired.", "is_supporting": False},
            {"title": "Tom Ash (agent)", "text": "He was a spy.", "is_supporting": True},
        ],
    }
    publish("popqa", json.dumps([row]).encode())

    (record,) = load("popqa")

    assert record.answers == ("spy", "mole")
    assert record.context == "Tom Ash (agent)\nHe was a spy."
    assert record.subject == "Tom Ash"


def test_sciq_reads_both_files_and_keeps_the_first_of_a_repeated_question(publish):
    publish("sciq", *SCIQ)

    assert load("sciq") == [
        Record("What melts?", ("ice",), "Ice melts, slowly.", source="sciq"),
        Record("What boils?", ("tea",), "Tea boils.", source="sciq"),
    ]


def test_starter_reads_its_files_in_name_order(tmp_path, monkeypatch):
    (tmp_path / "starter").mkdir()
    for name in ("b.jsonl", "c.jsonl", "a.jsonl", "notes.md"):
        row = {"question": name, "answers": "A", "context": "C."}
        (tmp_path / "starter" / name).write_text(json.dumps(row))
    monkeypatch.setattr(single.resources, "files", lambda package: tmp_path)

    records = load("starter")

    assert [record.question for record in records] == ["a.jsonl", "b.jsonl", "c.jsonl"]
    assert {record.source for record in records} == {"starter"}


def test_a_path_is_read_as_a_question_file(tmp_path):
    (tmp_path / "mine.csv").write_text("question,answer,context\nQ?,A,C.\n")

    assert load(str(tmp_path / "mine.csv")) == [Record("Q?", ("A",), "C.", source="mine.csv")]


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(DataError, match=f"'nqq' is neither .* {', '.join(SOURCES)}"):
        load("nqq")


def test_a_local_copy_must_exist_and_match_its_checksum(publish, tmp_path):
    publish("sciq", *SCIQ)
    path = tmp_path / "data" / "sciq" / "test.csv"

    path.write_bytes(SCIQ[1])
    with pytest.raises(DataError, match=r"test\.csv: its SHA-256 is"):
        load("sciq")
    path.unlink()
    with pytest.raises(DataError, match=r"test\.csv: cannot be read .* ROBUST_RAG_DATA"):
        load("sciq")


def test_a_download_is_cached(served):
    records = load("sciq")
    (served / "test.csv").unlink()

    assert len(records) == 2
    assert load("sciq") == records


def test_a_damaged_cache_is_downloaded_again(served):
    records = load("sciq")
    SOURCES["sciq"].files[0].fetch().write_bytes(b"question,corr")

    assert load("sciq") == records


def test_a_download_with_the_wrong_checksum_is_refused_and_not_kept(served, tmp_path):
    (served / "test.csv").write_bytes(SCIQ[1])

    with pytest.raises(DataError, match=r"Cannot download .*test\.csv: SHA256"):
        load("sciq")
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_a_failed_download_says_how_to_work_offline(served):
    (served / "test.csv").unlink()

    with pytest.raises(DataError, match=r"404.*ROBUST_RAG_DATA .* sciq/test\.csv"):
        load("sciq")


@pytest.mark.parametrize("source", SOURCES.values(), ids=list(SOURCES))
def test_every_source_is_credited_and_pinned(source):
    assert source.credit and source.licence
    assert source.measure_only == bool(re.search("non-commercial|Unknown", source.licence))
    assert source.files or source.credit.startswith("Model-written")
    for file in source.files:
        assert re.match(r"https://raw\.githubusercontent\.com/[^/]+/[^/]+/[0-9a-f]{40}/", file.url)
        assert re.fullmatch(r"[0-9a-f]{64}", file.sha256)


def test_a_pinned_file_is_fetched_from_its_folder_at_its_commit():
    urls = [file.url for file in download.pinned("sciq/*", "o/r", "abc", "data/x")]
    (top,) = download.pinned("xquad/*.en.json", "o/r", "abc")

    base = "https://raw.githubusercontent.com/o/r/abc"
    assert urls == [f"{base}/data/x/test.csv", f"{base}/data/x/validation.csv"]
    assert top.url == f"{base}/xquad.en.json"


@pytest.fixture
def small_corpus(tmp_path, monkeypatch):
    """Made-up files, in their own schemas, in place of those that the passages come from."""
    mill = {"title": "Mill", "text": "It grinds. It turns."}
    ash = {"title": " Ash", "text": "A\n tree."}
    rows = {
        "nq-open-oracle.jsonl.gz": {"ctxs": [mill, {"title": "Zürn", "text": "A town."}]},
        "popqa.json": [{"paragraphs": [ash, {"title": "Blank", "text": " "}]}],
        "hotpot.json": {
            "supporting_facts": [],
            "context": [["Mill", ["It grinds.", " It turns."]]],
        },
        "wikihop.json": {"supporting_facts": []},
        "musique.json": {
            "paragraphs": [{"title": "Mill", "paragraph_text": "A film.", "is_supporting": False}]
        },
        "hotpotqa_train_corpus.json": {"Elm": ["Tall.", "Old."]},
        "musique_train_corpus.json": [mill],
        "2wikimultihopqa_corpus.json": [{"title": "Oak", "text": "Hard."}],
    }
    for name, row in rows.items():
        data = json.dumps(row).encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    monkeypatch.setattr(File, "fetch", lambda file: tmp_path / file.path.split("/")[-1])


def test_the_corpus_holds_each_passage_once_in_sorted_order(small_corpus, tmp_path):
    count = corpus.write_wikipedia_passages(tmp_path / "out.jsonl")

    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert count == 6
    assert [(row["title"], row["text"]) for row in rows] == [
        ("Ash", "A tree."),
        ("Elm", "Tall. Old."),
        ("Mill", "A film."),
        ("Mill", "It grinds. It turns."),
        ("Oak", "Hard."),
        ("Zürn", "A town."),
    ]


def test_the_passages_command_never_overwrites(small_corpus, tmp_path):
    out = tmp_path / "new" / "out.jsonl"

    first = CliRunner().invoke(app, ["passages", "--out", str(out)])
    out.write_text("mine")
    second = CliRunner().invoke(app, ["passages", "--out", str(out)])

    assert "Wrote 6 passages" in first.output
    assert isinstance(second.exception, DataError) and "already exists" in str(second.exception)
    assert out.read_text() == "mine"


def test_a_failure_leaves_no_file_to_block_the_next_try(small_corpus, tmp_path):
    (tmp_path / "popqa.json").write_text("[{}]")

    with pytest.raises(DataError, match=r"popqa\.json, row 1: 'paragraphs' is missing"):
        corpus.write_wikipedia_passages(tmp_path / "out.jsonl")
    assert not (tmp_path / "out.jsonl").exists()


def test_the_list_command_gives_each_sets_use_and_licence():
    lines = CliRunner().invoke(app, ["list"]).output.splitlines()

    terms = dict(line.split(maxsplit=1) for line in lines)
    assert list(terms) == list(SOURCES)
    assert re.fullmatch(r"train or measure +CC BY-SA 4\.0", terms["xquad"])
    assert terms["sciq"].startswith("measure only")
