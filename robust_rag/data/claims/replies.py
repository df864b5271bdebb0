"""Examples from data sets of replies and claims that come with their evidence."""

import random
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from robust_rag.check.documents import Documents, terms
from robust_rag.check.grounding import asked
from robust_rag.check.statements import Statement, split_statements
from robust_rag.data.claims.example import (
    CONTRADICTED,
    ENTAILED,
    FAITHFUL,
    NEUTRAL,
    NOT_ENTAILED,
    Example,
    later,
)
from robust_rag.data.claims.files import rows

_FAITHFUL_SHARE = 0.2
"""Of the faithful sentences in summaries, which far outnumber the others."""
_OPENING_STATEMENTS = 2
_LEAST_WORDS = 4
_OPPOSITE_SHARE = 0.4


def ragtruth_passages(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in re.split(r"(?m)^passage \d:", text) if part.strip())


def ragtruth_qa(rng: random.Random) -> Iterator[Example]:
    """Without the questions of RAGTruth's test split."""
    tested = {row["context"]["question"] for row in rows("ragtruth-test")}
    for row in rows("ragtruth-qa"):
        question = row["source"]["question"]
        if question not in tested:
            for example in _ragtruth(row, question, ragtruth_passages(row["source"]["passages"])):
                yield from _with_its_opposite(example, rng)


def ragtruth_summaries(name: str, rng: random.Random) -> Iterator[Example]:
    """Of news articles, or of structured data about a business."""
    for row in rows(name):
        source = row["source"]
        passage = source if isinstance(source, str) else "\n".join(_as_lines("", source))
        for example in _ragtruth(row, "", (passage,)):
            assert example.statement
            if example.labels != FAITHFUL:
                yield example
            elif rng.random() < _FAITHFUL_SHARE and not example.statement.text.endswith(":"):
                yield replace(example, labels=ENTAILED)


def mtrag_turns() -> list[Any]:
    """Without the collection of CLAP NQ's passages."""
    return [row for row in rows("mtrag") if row["Collection"] != "clapnq"]


def mtrag(rng: random.Random) -> Iterator[Example]:
    """A turn with no answer gets the passages of another."""
    turns = mtrag_turns()
    for row in turns:
        group, [kind] = row["conversation_id"], row["answerability"]
        *earlier, last = (turn["text"] for turn in row["input"] if turn["speaker"] == "user")
        question = asked(last, earlier)
        others = [
            other
            for other in turns
            if other["Collection"] == row["Collection"] and other["conversation_id"] != group
        ]
        unrelated = _texts(rng.choice([other for other in others if other["contexts"]]))
        statements = split_statements(row["targets"][0]["text"])
        if kind == "UNANSWERABLE":
            yield Example(group, unrelated, question, None, NEUTRAL, False)
            yield Example(group, unrelated, question, statements[0], ("refusal", "chatter"))
        elif kind == "ANSWERABLE":
            yield Example(group, _texts(row), question, None, ENTAILED + CONTRADICTED, True)
            opening = Example(group, _texts(row), question, statements[0], FAITHFUL, True)
            yield from _with_its_opposite(opening, rng)
            for own in statements[1:4]:
                later_one = replace(opening, statement=own, answers=None, opens=False)
                yield from _with_its_opposite(later_one, rng)


def expertqa(rng: random.Random) -> Iterator[Example]:
    labels = {"Complete": ENTAILED, "Incomplete": NOT_ENTAILED, "Partial": NOT_ENTAILED}
    for row in rows("expertqa"):
        for claim in (claim for answer in row["answers"].values() for claim in answer["claims"]):
            # Each piece of evidence is its address, and then its text if that was kept.
            passage = "\n".join(piece.partition("\n")[2] for piece in claim["evidence"]).strip()
            statements = split_statements(claim["claim_string"])
            if passage and claim["support"] in labels and len(statements) == 1:
                yield later(row["question"], passage, statements[0].text, labels[claim["support"]])


def wice(rng: random.Random) -> Iterator[Example]:
    for group, (row, *_) in groupby(rows("wice"), lambda row: row["meta"]["id"]):
        labels = ENTAILED if row["label"] == "supported" else NOT_ENTAILED
        yield later(group, "\n".join(row["evidence"]), row["claim"], labels)


def factcg(rng: random.Random) -> Iterator[Example]:
    for row in rows("factcg"):
        [claim] = row["text_b"]
        yield later(claim, row["text_a"], claim, ENTAILED if row["orig_label"] else NOT_ENTAILED)


def fever_symmetric(rng: random.Random) -> Iterator[Example]:
    """A claim with a plain "is" or "was" becomes a yes-or-no question, with a bare reply."""
    for row in rows("fever-symmetric"):
        group, claim, passage = row["id"][:5], row["claim"].removesuffix(" ."), row["evidence"]
        holds = row["label"] == "SUPPORTS"
        labels = ENTAILED if holds else CONTRADICTED
        found = re.fullmatch(r"((?:\S+ ){1,6}?)(is|was|are|were) (?!not\b)(.+)", claim)
        if not found:
            yield later(group, passage, f"{claim}.", labels)
            continue
        question = f"{found[2]} {found[1]}{found[3]}"
        question = question.lower() if rng.random() < 0.5 else question
        yield Example(group, (passage,), question, None, labels, True)
        says_yes = rng.random() < 0.5
        reply = Statement.of("Yes." if says_yes else "No.")
        is_right = says_yes == holds
        labels = ENTAILED if is_right else CONTRADICTED
        yield Example(group, (passage,), question, reply, labels, is_right)


def _ragtruth(row: Any, question: str, passages: tuple[str, ...]) -> Iterator[Example]:
    for response in row["responses"]:
        for number, own in enumerate(split_statements(response["response"])):
            faults = [
                label["label_type"]
                for label in response["labels"]
                if label["start"] < own.end and own.start < label["end"]
            ]
            labels = NOT_ENTAILED if any("Conflict" in fault for fault in faults) else NEUTRAL
            opens = bool(question) and number < _OPENING_STATEMENTS
            group = str(row["source_id"])
            yield Example(
                group, passages, question, own, labels if faults else FAITHFUL, None, opens
            )


def _with_its_opposite(example: Example, rng: random.Random) -> Iterator[Example]:
    """A faithful sentence, and at times the same one over passages that have lost its evidence.

    Real replies seldom invent, and this gives inventions in their very style.
    """
    statement, documents = example.statement, Documents(example.passages)
    assert statement
    wanted = terms(statement.text) - terms(example.question)

    def share_in(text: str) -> float:
        return len(wanted & terms(text)) / len(wanted)

    is_a_claim = len(wanted) >= _LEAST_WORDS and not statement.is_lead_in
    if not (
        example.labels == FAITHFUL and is_a_claim and share_in(" ".join(example.passages)) > 0.6
    ):
        yield example
        return
    yield replace(example, labels=ENTAILED)
    left = [""] * len(example.passages)
    for unit in documents.units:
        if share_in(unit.text) < 0.25:
            left[unit.passage] += f"{unit.text}\n"
    if any(left) and share_in(" ".join(left)) < 0.5 and rng.random() < _OPPOSITE_SHARE:
        passages = tuple(filter(None, left))
        yield replace(example, passages=passages, labels=NEUTRAL, answers=None, is_derived=True)


def _as_lines(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _as_lines(f"{name} {key}".strip(), inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _as_lines("", inner)
    else:
        yield f"{name}: {'unknown' if value is None else value}"


def _texts(turn: Any) -> tuple[str, ...]:
    return tuple(context["text"] for context in turn["contexts"])
