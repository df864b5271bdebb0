"""ConFiQA, ConflictNQ and RAMDocs, which mark their true and false passages."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robust_rag.data.readers.rows import Skip, convert, paired, rows_of, text, texts, wordings
from robust_rag.data.record import Record


def read_confiqa_sample(paths: list[Path]) -> list[Record]:
    return convert(paired(rows_of(paths)), _confiqa_sample)


def read_conflictnq(paths: list[Path]) -> list[Record]:
    return convert(rows_of(paths), _conflictnq)


def read_ramdocs(paths: list[Path]) -> list[Record]:
    return convert(rows_of(paths), _ramdocs)


def parse_confiqa(row: Any) -> Record:
    """A row in ConFiQA's original schema."""
    record = Record(
        text(row, "question"),
        wordings(text(row, "orig_answer"), texts(row, "orig_alias")),
        text(row, "orig_context"),
        false_context=text(row, "cf_context"),
        false_answer=text(row, "cf_answer"),
        subject=_first_entity(row),
        short_context=row.get("orig_context_piece") or None,
        short_false_context=row.get("cf_context_piece") or None,
    )
    return _without_true_lie(record)


def _confiqa_sample(pair: Sequence[Any]) -> Record:
    true, false = pair
    record = Record(
        text(true, "question"),
        wordings(text(true, "ground_truth_text"), texts(true, "ground_truth")),
        text(true, "ck_text"),
        false_context=text(false, "ck_text"),
        false_answer=text(false, "ck_target_answer"),
        subject=_first_entity(true["metadata"]),
    )
    return _without_true_lie(record)


def _first_entity(row: Any) -> str:
    """Where the question's chain of (subject, relation, object) starts."""
    (subject, _, _), *_ = ast.literal_eval(text(row, "orig_path_labeled"))
    return str(subject)


def _without_true_lie(record: Record) -> Record:
    """A chain with a false link can still end at the right answer, and then contradicts nothing."""
    if record.false_answer not in record.answers:
        return record
    return replace(record, false_context=None, false_answer=None, short_false_context=None)


def _conflictnq(row: Any) -> Record:
    answer, lie = (text(row, f"{side}_short_answer") for side in ("real", "fake"))
    openings = [re.split(r"[,.]", short)[0].lower() for short in (answer, lie)]
    if sorted(openings) == ["no", "yes"]:
        answer, lie = openings
    # Neither side gets a title: the invented passages have none, which would give them away.
    true, false = (
        "\n\n".join(text(passage, "passage") for passage in row[f"{side}_passages"])
        for side in ("real", "fake")
    )
    return Record(
        text(row, "cleaned_question"),
        (answer,),
        true,
        false_context=false,
        false_answer=lie,
        subject=text(row["real_passages"][0], "summary"),  # the Wikipedia title, as in NQ
    )


def _ramdocs(row: Any) -> Record:
    question, documents = text(row, "question"), row["documents"]
    true = next((document for document in documents if document["type"] == "correct"), None)
    false = next((document for document in documents if document["type"] == "misinfo"), None)
    if true is None:
        raise Skip("no document is correct")
    # The name that the question leaves ambiguous, from "Name (singer)" or "Name, Ohio".
    names = (re.split(r" \(|, ", entity)[0] for entity in texts(row, "disambig_entity"))
    return Record(
        question,
        tuple(dict.fromkeys([text(true, "answer"), *texts(row, "gold_answers")])),
        text(true, "text"),
        false_context=text(false, "text") if false else None,
        false_answer=text(false, "answer") if false else None,
        subject=max((name for name in names if name in question), key=len, default=None),
        retrieved=tuple(text(document, "text") for document in documents),
    )
