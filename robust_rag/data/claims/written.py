"""Examples from our own model-written passages, questions and replies, all model-labelled."""

import json
import random
from collections.abc import Iterator, Sequence
from functools import partial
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


def written(name: str, rng: random.Random) -> Iterator[Example]:
    lines = (_FOLDER / f"{name}.jsonl").read_bytes().splitlines()
    documents = [json.loads(line) for line in lines]
    no_claims = json.loads((_FOLDER / "no_claims.json").read_bytes())
    for document in documents:
        for row in document["questions"]:
            passages = [document["passage"]]
            if rng.random() < 0.25:
                passages.insert(rng.randrange(2), rng.choice(documents)["passage"])
            question = asked(row["question"], [row["previous"]] if "previous" in row else [])
            case = partial(Example, document["passage"], tuple(passages), question)
            yield from _examples(case, row, document["language"], rng)
            yield from _long_reply(case, row.get("long", ()))
            if rng.random() < 0.35:
                label: Label = rng.choice(["chatter", "refusal"])
                text = rng.choice(no_claims[document["language"]][label])
                yield case(Statement.of(text), (label,), None, rng.random() < 0.6)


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
