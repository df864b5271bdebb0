"""Examples of two passages that do or do not contradict each other."""

import ast
import random
from collections.abc import Iterator
from functools import partial
from itertools import combinations, product
from typing import Any

from robust_rag.check.documents import Documents
from robust_rag.check.entailment import Label
from robust_rag.check.grounding import asked
from robust_rag.check.rivals import STATEMENT_CHARACTERS
from robust_rag.data.claims.example import COMPATIBLE, CONTRADICTED, ENTAILED, NEUTRAL, Example
from robust_rag.data.claims.files import rows
from robust_rag.data.claims.questions import not_for_testing
from robust_rag.data.claims.replies import mtrag_turns
from robust_rag.data.claims.written import written_rows

_LABELS = {"rival": CONTRADICTED, "agrees": ENTAILED, "separate": NEUTRAL, "adds": COMPATIBLE}
_WITHOUT_A_QUESTION = 0.35
"""The share of pairs that are read as an audit reads them."""
_PAIRS_OF_A_KIND = 3


def comparison(
    group: str, question: str, one: str, other: str, labels: tuple[Label, ...], rng: random.Random
) -> Example:
    first, second = rng.sample([one, other], 2)
    return Example(group, (first, second), question, None, labels, compares=True)


def written_rivals(name: str, rng: random.Random) -> Iterator[Example]:
    for row in written_rows(name):
        for other, kind in row["others"]:
            question = "" if rng.random() < _WITHOUT_A_QUESTION else row["question"]
            statement = row["statement"]
            yield comparison(statement, question, statement, other, _LABELS[kind], rng)


def reworded_rivals(rng: random.Random) -> Iterator[Example]:
    """Here each rival gives another answer to the question itself, so it also contradicts the
    texts that agree with the statement."""
    yield from written_rivals("reworded", rng)
    for row in written_rows("reworded"):
        rivals, agreeing = (
            [text for text, kind in row["others"] if kind == wanted]
            for wanted in ("rival", "agrees")
        )
        case = partial(comparison, row["statement"], row["question"], rng=rng)
        for one, other in zip(rivals, agreeing, strict=False):
            yield case(one, other, CONTRADICTED)
        for one, other in combinations(agreeing, 2):
            yield case(one, other, ENTAILED)


def qacc(split: str, rng: random.Random) -> Iterator[Example]:
    """People marked which search results give the first answer, and which give another."""
    for row in qacc_rows(split):
        question, contexts = row["question"], row["contexts"]
        first, *others = (_marked(row, name) for name in ("first", "second", "third"))
        rivals = [text for own in others for text in own if text not in first]
        silent = [text for text in contexts if text not in first and text not in rivals]
        kinds = [
            (CONTRADICTED, list(product(first, rivals)), 2 * _PAIRS_OF_A_KIND),
            (COMPATIBLE, list(combinations(first, 2)), 1),
            # Beside a conflict, an unmarked result may well take a side.
            (COMPATIBLE, [] if rivals else list(product(first, silent)), _PAIRS_OF_A_KIND),
        ]
        for labels, pairs, most in kinds:
            for one, other in rng.sample(pairs, min(most, len(pairs))):
                yield comparison(question, question, one, other, labels, rng)


def qacc_rows(split: str) -> list[Any]:
    return [row for row in rows("qacc") if row["split"] == split]


def true_and_false(name: str, rng: random.Random) -> Iterator[Example]:
    """A passage against one that gives another answer, and against one that gives none."""
    for record in not_for_testing(name):
        group, question, context = (
            record.subject or record.question,
            record.question,
            record.context,
        )
        if record.false_context:
            yield comparison(group, question, context, record.false_context, CONTRADICTED, rng)
        if record.unhelpful_context:
            yield comparison(group, question, context, record.unhelpful_context, NEUTRAL, rng)


def retrieved_together(rng: random.Random) -> Iterator[Example]:
    """Real passages of one turn, and their most alike sentences. These seldom disagree."""
    for row in mtrag_turns():
        group, question = row["conversation_id"], asked(row["input"][-1]["text"])
        texts = [context["text"] for context in row["contexts"]]
        for one, other in list(combinations(texts, 2))[:2]:
            yield comparison(group, question, one, other, COMPATIBLE, rng)
            first, second = Documents([one]), Documents([other])
            alike = [
                (share, unit, match)
                for unit, own in enumerate(first.units)
                for match, share in second.matches(own.text)[:1]
                if len(own.text.split()) > 7 and own.text != second.units[match].text
            ]
            for _, unit, match in sorted(alike, reverse=True)[:1]:
                statement = first.excerpt([unit], STATEMENT_CHARACTERS)
                closest = second.excerpt([match], STATEMENT_CHARACTERS)
                yield comparison(group, "", statement, closest, COMPATIBLE, rng)


def _marked(row: Any, answer: str) -> list[str]:
    """The results that give an answer. The file names them by letter, in a list as Python's."""
    letters = row.get(f"{answer}Context")
    indexes = (
        [ord(own) - ord("A") for own in ast.literal_eval(letters)]
        if isinstance(letters, str)
        else []
    )
    return [row["contexts"][index] for index in indexes if index < len(row["contexts"])]
