"""PopQA's questions with no passages, each given a one-sentence context. Model-written wording."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from robust_rag.data.readers.relations import Relation
from robust_rag.data.readers.rows import Skip, convert, rows_of, text, texts, wordings
from robust_rag.data.record import Record

# Those about films and parents are left out: a small model knows next to none of them.
_RELATIONS = (
    Relation("What is {s} the capital of?", "{s} serves as the capital of {o}"),
    Relation("What is the capital of {s}?", "{s} has {o} as its capital"),
    Relation("In what country is {s}?", "{s} can be found in {o}"),
    Relation("In what city was {s} born?", "The birthplace of {s} is {o}"),
    Relation("What is {s}'s occupation?", "{s} is known as {a} {o}"),
    Relation("What sport does {s} play?", "{s} plays {o}"),
    Relation("What is the religion of {s}?", "In religion, {s} belongs to {o}"),
    Relation("Who is the author of {s}?", "{s} was written by {o}"),
)
_PATTERNS = [re.compile(re.escape(r.question).replace(r"\{s\}", "(.+)")) for r in _RELATIONS]
_PLAIN = re.compile(r"[A-Za-z][a-z]+(?:[ -][A-Za-z]+)*")
_NAME = re.compile(r"\b[A-Z]\w+(?: [A-Z]\w+)*")


def read_facts(paths: list[Path]) -> list[Record]:
    named: Counter[str] = Counter()
    for question in convert(rows_of(paths), lambda row: text(row, "question")):
        named.update(_NAME.findall(question.partition(" ")[2]))
    return convert(rows_of(paths), lambda row: _record(row, named))


def _record(row: Any, named: Counter[str]) -> Record:
    question, aliases = text(row, "question"), texts(row, "answer")
    for relation, pattern in zip(_RELATIONS, _PATTERNS, strict=True):
        if found := pattern.fullmatch(question):
            answer = _usual(aliases, named)
            context = relation.state(found[1], answer)
            answers = wordings(answer, aliases)
            return Record(question, answers, context, subject=found[1], short_context=context)
    raise Skip("the relation is left out")


def _usual(aliases: list[str], named: Counter[str]) -> str:
    """The aliases come in no order, and a context that says "Kiof" for Kiev is no true context to
    calibrate on. The questions call their subjects by the usual names, so those tell."""
    plain = [alias for alias in aliases if len(alias) >= 4 and _PLAIN.fullmatch(alias)]
    if len(aliases) == 1:
        return aliases[0]
    if used := [alias for alias in plain if named[alias]]:
        return max(used, key=lambda alias: (alias.count(" "), named[alias]))
    if plain and all(alias.islower() for alias in plain):  # a trade or a sport
        return max(plain, key=lambda alias: (sum(alias in other for other in aliases), -len(alias)))
    if held := [alias for alias in plain if all(alias in other for other in aliases)]:
        return held[0]
    raise Skip("none of the answer's names is clearly the usual one")
