import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import html
from retrieval_fakes import Words, write
from scripted import ScriptedVerifier
from typer.testing import CliRunner

from robust_rag.audit import audit
from robust_rag.audit.candidates import candidates
from robust_rag.audit.corpus import Corpus, Entry
from robust_rag.audit.findings import Place, Statement, found, grouped
from robust_rag.audit.scoring import score
from robust_rag.cli import app
from robust_rag.errors import InputError
from robust_rag.reports.audit_page import differences
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.index import Index

MARKUP = "<script>alert(1)</script>"
FILES = {
    "old.md": "---\ndate: 2021-03-01\n---\n# Atlas\n## Zembla\nOnhava is the capital of Zembla.",
    "new.md": "---\ndate: 2026-02-01\n---\n# Guide\nKobalt is the capital of Zembla.",
    "peru.md": "Lima is the capital of Peru.\n\nOtters hold hands while they sleep.",
}


@pytest.fixture
def verifier(monkeypatch):
    own = ScriptedVerifier()
    monkeypatch.setattr("robust_rag.encoders.verifier.load_verifier", lambda *_, **__: own)
    return own


def indexed(tmp_path, files):
    build_index(write(tmp_path / "docs", files), tmp_path / "index", embedder=Words())
    return Index(tmp_path / "index", embedder=Words())


def test_a_finding_gives_both_sentences_with_their_places_the_older_first(tmp_path):
    [finding] = audit(indexed(tmp_path, FILES), tmp_path / "out")
    old, new = finding.statements
    assert (old.text, old.date) == ("Onhava is the capital of Zembla.", "2021-03-01")
    assert old.section.endswith("Zembla") and new.source.endswith("new.md")
    assert json.loads((tmp_path / "out/audit.json").read_text()) == {
        "findings": [finding.to_dict()]
    }


def test_two_sentences_that_each_stand_on_many_pages_are_paired(tmp_path):
    files = {
        f"{name}{number}.md": f"# Page {number}\n{name} is the capital of Zembla."
        for name in ("Onhava", "Kobalt")
        for number in range(40)
    }
    assert audit(indexed(tmp_path, files))


def test_one_wrong_sentence_makes_one_finding(tmp_path):
    more = {"again.md": "The capital of Zembla is Kobalt."}
    [finding] = audit(indexed(tmp_path, FILES | more))
    assert len(finding.related) == 1


def test_two_statements_of_one_document_score_lower_than_those_of_two(tmp_path):
    old, new = (f"## Zembla\n{name} is the capital of Zembla." for name in ("Onhava", "Kobalt"))
    [apart] = audit(indexed(tmp_path / "two", {"a.md": old, "b.md": new}))
    [together] = audit(
        indexed(tmp_path / "one", {"a.md": f"{old}\n\n{new.replace('## ', '## In ')}"})
    )
    assert together.score < apart.score


def test_one_sentence_under_two_headings_makes_two_findings():
    def pair(section, other):
        said = (Statement("a.md", section, None, 0, text) for text in ("It lasts a year.", other))
        return found(0.9, *said)

    findings = [pair("Kettles", "It lasts two years."), pair("Toasters", "It lasts a month.")]
    assert grouped(findings) == findings


def compared(tmp_path, files, most):
    corpus = Corpus(indexed(tmp_path, files).passages())
    pairs = candidates(corpus, Words(), tmp_path / "work", most)
    return [{corpus.entries[at].sentence for at in pair} for pair in pairs]


def test_a_row_is_compared_with_its_own_new_version_and_not_with_the_next_row(tmp_path):
    def rows(hours):
        days = ("Monday", "Tuesday", "Friday")
        return [f"On {day} the office is open for {hours} hours." for day in days]

    files = {f"{hours}.md": "# Office\n" + "\n\n".join(rows(hours)) for hours in (8, 9)}
    pairs = compared(tmp_path, files, 100)
    assert sorted(map(sorted, pairs)) == sorted(map(list, zip(rows(8), rows(9), strict=True)))


def test_a_look_alike_about_something_else_hides_no_contradiction(tmp_path):
    old, new = "Onhava is the capital of Zembla.", "The capital of Zembla is Kobalt."
    files = {"a.md": f"# Atlas\n{old}", "b.md": f"# Atlas\nOnhava is the capital of Peru.\n\n{new}"}
    assert {old, new} in compared(tmp_path, files, 100)


def test_a_crowded_topic_leaves_room_for_a_reworded_pair(tmp_path):
    crowd = [f"Book every flight and hotel in the portal number{number}." for number in range(12)]
    reworded = {"Otters sleep nine hours nightly.", "Otters sleep five hours nightly, always."}
    files = {f"{at}.md": f"# Notes\n{text}" for at, text in enumerate([*crowd, *reworded])}
    assert compared(tmp_path, files, 1) == [reworded]


def test_an_edited_sentence_scores_above_a_reworded_one():
    def entry(text, source):
        return Entry(text, text, True, {Place(source, "", None, 0): None})

    old = entry("The warranty lasts 12 months.", "old.md")
    edited = entry("The warranty lasts 24 months.", "new.md")
    reworded = entry("You are covered for two years.", "new.md")
    assert score(0.0, old, edited) > score(0.0, old, reworded) == 0.5


def test_sentences_of_one_passage_are_not_compared(tmp_path):
    both = "Onhava is the capital of Zembla. Kobalt is the capital of Zembla."
    assert audit(indexed(tmp_path, {"a.md": both, "b.md": both})) == []


def test_a_second_run_reads_only_what_changed(tmp_path, verifier):
    first = audit(indexed(tmp_path, FILES), tmp_path / "out")
    verifier.pairs.clear()
    assert audit(index := indexed(tmp_path, FILES), tmp_path / "out") == first
    assert not verifier.pairs and not any("capital" in text for text in index.embedder.seen)

    index = indexed(tmp_path, {"cusco.md": "Cusco is the capital of Peru."})
    assert len(audit(index, tmp_path / "out")) == 2
    assert verifier.pairs and all("Cusco" in "".join(pair) for pair in verifier.pairs)
    assert not any("Zembla" in text for text in index.embedder.seen)


def test_the_page_marks_the_difference_and_keeps_text_as_text(tmp_path, monkeypatch):
    monkeypatch.setattr("robust_rag.audit.run.contradiction_logit", lambda *_: 5.0)
    hostile = {"new.txt": f"Kobalt is the capital of Zembla {MARKUP}", "old.md": FILES["old.md"]}
    audit(indexed(tmp_path, hostile), tmp_path / "out")
    page = html.fromstring((tmp_path / "out/audit.html").read_text())
    assert {"Kobalt", "Onhava"} <= {mark.text for mark in page.iter("mark")}
    assert MARKUP in page.text_content() and not page.xpath("//script | //*[@src] | //*[@href]")


def test_the_command_writes_both_files(tmp_path, monkeypatch):
    indexed(tmp_path, FILES)
    monkeypatch.setattr("robust_rag.retrieval.dense.Encoder", Words)
    result = CliRunner().invoke(
        app, ["audit", str(tmp_path / "index"), "--out", str(tmp_path / "a")]
    )
    assert "Findings: 1." in result.output
    assert {"audit.json", "audit.html"} <= {path.name for path in (tmp_path / "a").iterdir()}


def test_bad_arguments_are_named(tmp_path):
    index = indexed(tmp_path, FILES)
    with pytest.raises(InputError, match="min_score"):
        audit(index, min_score=2)
    with pytest.raises(InputError, match="belongs to the index"):
        audit(index, tmp_path / "index")


@settings(derandomize=True, deadline=None, max_examples=100)
@given(*[st.text("ab1$., -", max_size=30)] * 2)
def test_marking_keeps_every_character(one, other):
    assert ["".join(text for text, _ in runs) for runs in differences(one, other)] == [one, other]
    assert not any(is_marked for _, is_marked in differences(one, one)[0])
