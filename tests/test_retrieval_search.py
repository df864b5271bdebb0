"""Hybrid search, and the embedding model's settings."""

import json
import os
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import sentence_transformers
from retrieval_fakes import CONTACT, QUESTION, Words, serve_wiki, write

from robust_rag import Passage
from robust_rag.retrieval import dense
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.index import Index
from robust_rag.retrieval.wikipedia import Wikipedia


class Blurred(Words):
    """Like a real model, it cannot tell one number or abbreviation from another."""

    def queries(self, texts):
        return super().queries([" ".join(filter(str.islower, text.split())) for text in texts])


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def index_of(texts, embedder, **options):
    rows = "\n".join(json.dumps({"text": text}) for text in texts)
    build_index(write(Path("docs"), {"a.jsonl": rows}), "index", embedder=embedder, **options)
    return Index("index", embedder=embedder)


@pytest.mark.parametrize("exact_limit", [0, 1000], ids=["compressed", "exact"])
@pytest.mark.parametrize("typed", ["KT-4471", "kt4471", "KT 4471", "KT–4471", "PTO"])
def test_an_exact_word_is_found_where_the_vectors_miss_it(typed, exact_limit):
    wanted = "Order KT-4471 before your PTO begins."
    others = [f"What is the price of KT-{n} today" for n in range(4400, 4471)]
    [hit] = index_of([*others, wanted], Blurred(), exact_limit=exact_limit).search(typed, 1)
    assert hit.text == wanted

    [cosine] = Blurred().queries([typed]) @ Blurred().documents([wanted])[0]
    assert hit.score == pytest.approx(cosine, abs=0.02)
    assert Index("index", embedder=Blurred(), hybrid=False).search(typed, 1)[0].text != wanted


@pytest.mark.parametrize(("term", "first"), [("KT-4471", True), ("PTO", True), ("2024", False)])
def test_a_rare_identifier_outranks_passages_on_the_questions_topic(term, first):
    topical = [f"my travel voucher has been reimbursed, {n}" for n in range(3)]
    others = [f"Note {n}." for n in range(30)]
    index = index_of([*topical, *others, f"Ref: {term}"], Blurred())
    [hit] = index.search(f"has my travel voucher {term} been reimbursed", 1)
    assert (term in hit.text) == first


@pytest.mark.parametrize("question", ["the", "?!", 'a AND "b" OR (c:*', "東京", "word " * 3000])
def test_any_question_is_plain_words_to_the_keyword_index(question):
    assert len(index_of(["One word.", "Two."], Words()).search(question)) == 2


def test_a_hit_is_given_to_the_model_with_its_heading_path_date_and_priority():
    text = "---\ndate: 2025-03-04\npriority: 2\n---\n# Shop\nHello.\n## Kettles\nDescale."
    build_index(write(Path("docs"), {"a.md": text}), "index", embedder=Words())
    [hit] = Index("index", embedder=Words()).search("kettle", 1)
    assert hit.titled() == Passage("Shop > Kettles\nDescale.", "docs/a.md", date(2025, 3, 4), 2)


def test_a_read_only_index_is_searched_without_a_write(monkeypatch):
    index_of(["Order KT-1.", "Order KT-4471."], Blurred())
    shutil.copytree("index", "copy", ignore=shutil.ignore_patterns(".*"))
    before = set(Path("copy").rglob("*"))
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
    assert Index("copy", embedder=Blurred()).search("KT-4471")[0].text == "Order KT-4471."
    assert set(Path("copy").rglob("*")) == before


@pytest.fixture
def models(monkeypatch):
    """Each stand-in for a sentence-transformers model that is loaded, with what it was given."""
    loaded = []

    class Model:
        max_seq_length = tokenizer = None

        def __init__(self, name, device, revision):
            self.device, self.revision, self.seen = device, revision, []
            self.prompts = {"query": "Q: " if "prompted" in name else "", "document": ""}
            loaded.append(self)

        def encode_query(self, texts, **_):
            self.seen += texts
            return np.array(Words().queries(texts))

        encode_document = encode_query

    monkeypatch.setattr(sentence_transformers, "SentenceTransformer", Model)
    return loaded


@pytest.mark.parametrize(
    ("name", "seen"),
    [
        ("intfloat/e5-small-v2", ["query: A", "passage: B"]),
        ("intfloat/multilingual-e5-large", ["query: A", "passage: B"]),
        ("hub/models--intfloat--e5-base-v2/snapshots/abc", ["query: A", "passage: B"]),
        ("org/prompted-e5-small", ["A", "B"]),
        ("e5-small/all-MiniLM-L6-v2", ["A", "B"]),
    ],
)
def test_a_model_gets_the_prefixes_that_it_was_trained_with(models, name, seen):
    encoder = dense.Encoder(name)
    encoder.queries(["A"])
    encoder.documents(["B"])
    assert models[0].seen == seen


@pytest.mark.parametrize(
    ("prefixes", "name"), [(("", ""), "e5-small"), (("query: ", "passage: "), "renamed")]
)
def test_an_index_keeps_the_prefixes_that_made_it(models, prefixes, name):
    index_of(["B"], dense.Encoder("e5-small").with_prefixes(prefixes))
    Index("index", embedder=name).search("A")
    assert models[-1].seen[-1] == f"{prefixes[0]}A"


def test_the_embedder_runs_on_the_device_that_is_asked_for(models):
    build_index(write(Path("docs"), {"a.txt": "A."}), "index", device="cuda:1")
    Index("index", device="cpu").search("A")
    Index("index").search("A")
    with serve_wiki() as server:
        Wikipedia(CONTACT, wiki=server.url, device="mps").search(QUESTION)
    assert [model.device for model in models] == ["cuda:1", "cpu", None, "mps"]


def test_an_index_keeps_the_commit_that_made_it(models, monkeypatch):
    monkeypatch.setattr(dense, "loaded_commit", lambda *_: "a" * 40)
    index_of(["B"], dense.Encoder("example/embedder"))
    Index("index").search("A")
    assert models[-1].revision == "a" * 40
