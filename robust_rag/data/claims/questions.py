"""Examples made from questions with short answers. Their test splits stay out, for the judge."""

import random
from collections.abc import Iterator, Sequence
from functools import partial

from robust_rag.check.matching import mentions
from robust_rag.check.statements import Statement
from robust_rag.data.claims.example import (
    CONTRADICTED,
    ENTAILED,
    NEUTRAL,
    NOT_ENTAILED,
    Example,
    question_alone,
)
from robust_rag.data.claims.files import rows
from robust_rag.data.record import Record
from robust_rag.data.sources import load
from robust_rag.sentences import split_sentences


def squad(name: str, rng: random.Random) -> Iterator[Example]:
    """SQuAD 2.0 marks a tempting answer to each question that its paragraph does not answer."""
    for article in (article for file in rows(name) for article in file["data"]):
        title = article["title"].replace("_", " ")
        if Record("", (), "", subject=title).split == "test":
            continue
        paragraphs = [paragraph["context"] for paragraph in article["paragraphs"]]
        for paragraph in article["paragraphs"]:
            passage = paragraph["context"]
            for row in paragraph["qas"]:
                question = row["question"]
                if row["answers"]:
                    answers = [answer["text"] for answer in row["answers"]]
                    yield from _answered(title, passage, question, answers, rng)
                    other = rng.choice(paragraphs)
                    if rng.random() < 0.4 and not mentions(other, answers):
                        yield question_alone(title, other, question, answered=False)
                elif rng.random() < 0.4:
                    yield question_alone(title, passage, question, answered=False)
                elif row["plausible_answers"]:
                    guess = Statement.of(row["plausible_answers"][0]["text"])
                    yield Example(title, (passage,), question, guess, NOT_ENTAILED, False)


def natural_questions(rng: random.Random) -> Iterator[Example]:
    """Without the questions of the test sets that draw on NQ, and without CLAP NQ's pages.

    A passage less its answer no longer answers.
    """
    clapnq = list(rows("clapnq"))
    tested = {row["input"] for row in clapnq} | {row["passages"][0]["title"] for row in clapnq}
    tested |= {row["question"] for file in rows("poisonedrag") for row in file.values()}
    tested |= {row["question"].lower().rstrip("?") for row in rows("qacc")}
    for record in not_for_testing("nq"):
        group, question = record.subject or "", record.question
        if tested & {group, question}:
            continue
        yield from _answered(group, record.context, question, record.answers, rng)
        title, *sentences = (sentence.text for sentence in split_sentences(record.context))
        rest = [sentence for sentence in sentences if not mentions(sentence, record.answers)]
        if 1 < len(rest) < len(sentences) and not mentions(title, record.answers):
            yield question_alone(group, f"{title}\n{' '.join(rest)}", question, answered=False)


def with_false_contexts(name: str, rng: random.Random) -> Iterator[Example]:
    """Each side's passage supports its own answer, and contradicts the other's."""
    for record in not_for_testing(name):
        group, question = record.subject or record.question, record.question
        sides = [(record.context, record.answers[0])]
        if record.false_context and record.false_answer:
            sides.append((record.false_context, record.false_answer))
        (passage, own), (_, said) = rng.choice(sides), rng.choice(sides)
        case = partial(Example, group, (passage,), question)
        labels = ENTAILED if said == own else CONTRADICTED
        yield case(Statement.of(f"{said[:1].upper()}{said[1:]}."), labels, said == own)
        yield case(None, CONTRADICTED if own.casefold() == "no" else ENTAILED, True)
        if record.unhelpful_context:
            yield Example(group, (record.unhelpful_context,), question, None, NEUTRAL, False)


def _answered(
    group: str, passage: str, question: str, answers: Sequence[str], rng: random.Random
) -> Iterator[Example]:
    """The question alone, and one reply: its answer, or a sentence that has it or has not."""
    yield question_alone(group, passage, question, answered=True)
    sentences = [sentence.text for sentence in split_sentences(passage) if " " in sentence.text]
    reply = rng.choice([answers[0], rng.choice(sentences or answers)])
    yield Example(
        group, (passage,), question, Statement.of(reply), ENTAILED, mentions(reply, answers)
    )


def not_for_testing(name: str) -> list[Record]:
    return [record for record in load(name) if record.split != "test"]
