"""Examples from our own model-written passages, questions and replies, all model-labelled."""

import json
import random
import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib import resources
from typing import Any

from robust_rag.check.entailment import Label
from robust_rag.check.grounding import asked
from robust_rag.check.statements import Statement, split_statements
from robust_rag.data.claims.example import CONTRADICTED, ENTAILED, NEUTRAL, Example

_FOLDER = resources.files("robust_rag.data.claims") / "written"
_YES_AND_NO = {"en": ("Yes", "No"), "de": ("Ja", "Nein"), "es": ("Sí", "No"), "fr": ("Oui", "Non")}
_REPLIES: dict[str, tuple[tuple[Label, ...], bool | None]] = {
    "right": (ENTAILED, True),
    "contradicted": (CONTRADICTED, False),
    "invented": (NEUTRAL, None),  # it may be the right answer with an invented detail
    "beside": (ENTAILED, False),
}
_SENTENCES: dict[str, tuple[Label, ...]] = {
    "answer": ENTAILED,
    "supported": ENTAILED,
    "invented": NEUTRAL,
    "contradicted": CONTRADICTED,
    "chatter": ("chatter",),
    "refusal": ("refusal",),
}


def written_rows(name: str) -> list[Any]:
    return [json.loads(line) for line in (_FOLDER / f"{name}.jsonl").read_bytes().splitlines()]


def written(name: str, rng: random.Random) -> Iterator[Example]:
    """The passages of one `family` are on one topic, and none answers another's questions."""
    documents = written_rows(name)
    for document in documents:
        family = document.get("family")
        others = [own for own in documents if own is not document and own.get("family") == family]
        for row in document["questions"]:
            passages, other = [document["passage"]], rng.choice(others)["passage"]
            if rng.random() < (0.45 if family else 0.2):
                passages.insert(rng.randrange(2), other)
            typed = _with_a_slip(row["question"], rng) if rng.random() < 0.12 else row["question"]
            question = asked(typed, [row.get("previous", "")])
            case = partial(Example, family or document["passage"], tuple(passages), question)
            yield from _examples(case, row, document["language"], rng)
            yield from _long_reply(case, row.get("long", ()))
            if rng.random() < 0.35:
                yield _no_claim(case, row["question"], document["language"], rng)
            if family and "right" in row and rng.random() < 0.3:  # the retriever missed
                yield Example(family, (other,), question, None, NEUTRAL, False)


def _no_claim(case: partial[Example], question: str, language: str, rng: random.Random) -> Example:
    label: Label = rng.choice(["chatter", "refusal"])
    topic = " ".join(question.rstrip("?").split()[-rng.randint(2, 4) :])
    text = rng.choice(_no_claims()[language][label]).format(topic=topic)
    return case(Statement.of(text), (label,), None, rng.random() < 0.6)


@cache
def _no_claims() -> Any:
    return json.loads((_FOLDER / "no_claims.json").read_bytes())


def _with_a_slip(question: str, rng: random.Random) -> str:
    """One letter of a long word in lower case is dropped, or changes places with the next."""
    words = list(re.finditer(r"\b[a-z]{6,}", question))
    if not words:
        return question
    word = rng.choice(words)
    at = rng.randrange(word.start() + 1, word.end() - 1)
    return question[:at] + question[at + 1] + rng.choice(["", question[at]]) + question[at + 2 :]


def _long_reply(case: partial[Example], sentences: Sequence[Sequence[str]]) -> Iterator[Example]:
    """As in serving, sentences are read with the question until one answers it or fails."""
    opens = True
    for text, kind in sentences:
        for statement in split_statements(text)[:1]:
            answers = kind == "answer" if opens and kind in ("answer", "supported") else None
            yield case(statement, _SENTENCES[kind], answers, opens)
        opens = opens and kind in ("supported", "chatter", "refusal")


def _examples(
    case: partial[Example], row: Any, language: str, rng: random.Random
) -> Iterator[Example]:
    answered = "right" in row
    by_polarity = CONTRADICTED if row.get("polar") == "no" else ENTAILED
    yield case(None, by_polarity if answered else NEUTRAL, answered)

    for kind, (labels, answers) in _REPLIES.items():
        if kind not in row:
            continue
        reply = Statement.of(row[kind])
        stands_alone = reply.says_yes is None and len(reply.text.split()) > 7
        if stands_alone and kind != "beside" and rng.random() < 0.2:
            yield case(reply, labels, None, False)
        else:
            yield case(reply, labels, answers if answered else False)

    if "polar" in row:
        yes, no = _YES_AND_NO[language]
        right, wrong = (yes, no) if row["polar"] == "yes" else (no, yes)
        reason = row["right"].removeprefix(f"{right},")
        # Small models often give the passage's own reason after the wrong word.
        if reason != row["right"] and rng.random() < 0.4:
            yield case(Statement.of(f"{wrong},{reason}"), CONTRADICTED, False)
        if rng.random() < 0.6:
            yield case(Statement.of(f"{right}."), ENTAILED, True)
        else:
            yield case(Statement.of(f"{wrong}."), CONTRADICTED, False)
