"""Data sets with one true passage to a question."""

import json
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from robust_rag.data.files import read_file
from robust_rag.data.readers.rows import convert, nested, rows_of, text, wordings
from robust_rag.data.record import Record


def read_packaged(name: str, _: list[Path]) -> Iterator[Record]:
    folder = resources.files("robust_rag.data") / name
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".jsonl"):
            with resources.as_file(entry) as path:
                yield from read_file(path)


def read_nq(paths: list[Path]) -> list[Record]:
    return convert(rows_of(paths), _nq)


def read_xquad(paths: list[Path]) -> list[Record]:
    articles = convert(nested(rows_of(paths), "data"), _xquad_article)
    return [record for records in articles for record in records]


def read_popqa(paths: list[Path]) -> list[Record]:
    return convert(rows_of(paths), _popqa)


def read_sciq(paths: list[Path]) -> list[Record]:
    return convert(rows_of(paths), _sciq)


def _nq(row: Any) -> Record:
    gold, *_ = (passage for passage in row["ctxs"] if passage["isgold"])
    context = f"{gold['title']}\n{gold['text']}"
    return Record(text(row, "question"), tuple(row["answers"]), context, subject=gold["title"])


def _xquad_article(article: Any) -> list[Record]:
    return [
        Record(
            text(row, "question"),
            tuple(dict.fromkeys(answer["text"] for answer in row["answers"])),
            paragraph["context"],
            subject=article["title"].replace("_", " "),
        )
        for paragraph in article["paragraphs"]
        for row in paragraph["qas"]
    ]


def _popqa(row: Any) -> Record:
    # The other supporting paragraph is about the answer.
    title = row["s_wiki_title"]
    about, *_ = (p["text"] for p in row["paragraphs"] if p["is_supporting"] and p["title"] == title)
    answers = wordings(row["obj"], json.loads(row["possible_answers"]))
    return Record(text(row, "question"), answers, f"{title}\n{about}", subject=row["subj"])


def _sciq(row: Any) -> Record:
    return Record(text(row, "question"), (text(row, "correct_answer"),), text(row, "support"))
