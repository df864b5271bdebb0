"""The BM25 index by itself."""

import pytest
import tantivy

from robust_rag.retrieval import keywords

TEXTS = ["Kettle lid.", "Toaster.", *["Kettle."] * 38]


def test_a_large_index_scores_fewer_passages_and_gives_them_the_same_scores(tmp_path, monkeypatch):
    keywords.write(TEXTS, tmp_path / "keywords")
    index = keywords.Keywords(tmp_path / "keywords")
    full = index.search("kettle lid", 50)
    assert len(full) == 39

    monkeypatch.setattr(keywords, "_POSTINGS_COUNT", 10)
    found = index.search("kettle lid", 50, nearest=[1, 7])
    assert found == pytest.approx({0: full[0], 7: full[7]})
    assert len(index.search("kettle", 50)) == 39


def test_an_index_whose_ids_are_not_terms_is_searched_in_full(tmp_path, monkeypatch):
    class Builder:
        def __init__(self, builder=tantivy.SchemaBuilder):
            self.builder = builder()
            self.add_text_field, self.build = self.builder.add_text_field, self.builder.build

        def add_unsigned_field(self, name, **_):
            self.builder.add_unsigned_field(name, fast=True)

    monkeypatch.setattr(tantivy, "SchemaBuilder", Builder)
    monkeypatch.setattr(keywords, "_POSTINGS_COUNT", 10)
    keywords.write(TEXTS, tmp_path / "keywords")
    assert len(keywords.Keywords(tmp_path / "keywords").search("kettle lid", 50)) == 39
