"""Data sets of bare facts, each worded as a question and a one-sentence context."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robust_rag.data.readers.relations import LRE, WIKIDATA, Relation, recognise
from robust_rag.data.readers.rows import Skip, convert, nested, rows_of, text
from robust_rag.data.record import Record

# Wikidata items without a label ("Q123"), and its own properties ("Museum ID").
_NOT_A_NAME = re.compile(r"Q\d{4,}|.* ID")
# The starter set asks these too, under another subject. They have to share its split.
_STARTER_SUBJECTS = {
    "What is the currency of India?": "Rupee",
    "What is the currency of the United Kingdom?": "Pound sterling",
}


@dataclass(frozen=True)
class _Fact:
    relation: Relation
    subject: str
    value: str
    false_value: str | None = None


def read_counterfact(paths: list[Path]) -> list[Record]:
    return _records(convert(rows_of(paths), _counterfact))


def read_known(paths: list[Path]) -> list[Record]:
    return _records(convert(rows_of(paths), _known))


def read_lre(paths: list[Path]) -> list[Record]:
    def facts(path: Path) -> list[_Fact]:
        relation, rows = LRE[path.stem], nested(rows_of([path]), "samples")
        return convert(rows, lambda row: _Fact(relation, *_names(row, "subject", "object")))

    return _records(fact for path in paths for fact in facts(path))


def read_pararel(paths: list[Path]) -> list[Record]:
    def facts(path: Path) -> list[_Fact]:
        relation, rows = WIKIDATA[path.stem], rows_of([path])
        return convert(rows, lambda row: _Fact(relation, *_names(row, "sub_label", "obj_label")))

    return _records(fact for path in paths for fact in facts(path))


def _counterfact(row: Any) -> _Fact:
    # The row's own `subject` is often a part of the real one: "Greece" for "economy of Greece".
    prompt, *values = _names(row, "base_prompt", "target_true", "target_new")
    if not (found := recognise(prompt)):
        raise Skip("no question fits the prompt")
    relation, subject = found
    return _Fact(relation, _name(subject), *values)


def _known(row: Any) -> _Fact:
    if not (relation := WIKIDATA.get(text(row, "relation_id"))):
        raise Skip("no question fits the relation")
    return _Fact(relation, *_names(row, "subject", "attribute"))


def _names(row: Any, *fields: str) -> list[str]:
    return [_name(text(row, field)) for field in fields]


def _name(label: str) -> str:
    if _NOT_A_NAME.fullmatch(label):
        raise Skip("an identifier stands in place of a name")
    # A few are escaped twice upstream, as in "Bogot\\u00e1".
    label = re.sub(r"\\u([0-9a-f]{4})", lambda code: chr(int(code[1], 16)), label)
    return " ".join(label.split())


def _records(facts: Iterable[_Fact]) -> list[Record]:
    """One record to a question, which accepts every value that the set gives for it."""
    by_question: dict[str, list[_Fact]] = {}
    for fact in facts:
        by_question.setdefault(fact.relation.ask(fact.subject), []).append(fact)
    return [_record(question, group) for question, group in by_question.items()]


def _record(question: str, facts: list[_Fact]) -> Record:
    relation, subject = facts[0].relation, facts[0].subject
    answers = tuple(dict.fromkeys(fact.value for fact in facts))
    lie = next((fact.false_value for fact in facts if fact.false_value not in answers), None)
    context = relation.state(subject, answers[0])
    false_context = relation.state(subject, lie) if lie else None
    return Record(
        question,
        answers,
        context,
        false_context=false_context,
        false_answer=lie,
        subject=_STARTER_SUBJECTS.get(question, subject),
        short_context=context,
        short_false_context=false_context,
    )
