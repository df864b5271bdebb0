"""Questions that need several paragraphs: HotpotQA, 2WikiMultiHopQA and MuSiQue."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from robust_rag.data.readers.rows import Skip, convert, rows_of, text, texts, wordings
from robust_rag.data.record import Record


class Paragraph(NamedTuple):
    title: str
    text: str
    supporting: bool


def read_hotpot(paths: list[Path]) -> list[Record]:
    """2WikiMultiHopQA has the same schema."""
    return convert(rows_of(paths), lambda row: _record(row, hotpot_paragraphs(row), []))


def read_musique(paths: list[Path]) -> list[Record]:
    return convert(
        rows_of(paths),
        lambda row: _record(row, musique_paragraphs(row), texts(row, "answer_aliases")),
    )


def hotpot_paragraphs(row: Any) -> list[Paragraph]:
    needed = {title for title, _ in row["supporting_facts"]}
    return [
        Paragraph(title, join_sentences(sentences), title in needed)
        for title, sentences in row.get("context", [])
    ]


def musique_paragraphs(row: Any) -> list[Paragraph]:
    return [
        Paragraph(paragraph["title"], paragraph["paragraph_text"], paragraph["is_supporting"])
        for paragraph in row["paragraphs"]
    ]


def join_sentences(sentences: Iterable[str]) -> str:
    return " ".join(sentence.strip() for sentence in sentences).strip()


def _record(row: Any, paragraphs: list[Paragraph], aliases: list[str]) -> Record:
    passages = [(f"{p.title}\n{p.text}", p.supporting) for p in paragraphs]
    context = "\n\n".join(passage for passage, supporting in passages if supporting)
    if not context:
        raise Skip("no supporting paragraph is given")
    return Record(
        text(row, "question"),
        wordings(text(row, "answer"), aliases),
        context,
        retrieved=tuple(passage for passage, _ in passages),
    )
