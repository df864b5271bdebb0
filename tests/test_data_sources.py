import gzip
import hashlib
import json
import re
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from robust_rag.data import download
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
    assert source.measure_only == ("non-commercial" in source.licence)
    for file in source.files:
        assert re.match(r"https://raw\.githubusercontent\.com/[^/]+/[^/]+/[0-9a-f]{40}/", file.url)
        assert re.fullmatch(r"[0-9a-f]{64}", file.sha256)
