"""Distinct prompts for the benchmarks of speed, with passages as a retriever finds them.

Every other question is from the handbook set, with the hits of our own index. The rest are from
Natural Questions, with the passages that an embedding model finds most like the question. Of five
of those, three have the true passage among them, one has a false one, and one has neither.
"""

import json
import random
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from robust_rag.data import handbook, sources
from robust_rag.data.selection import usable
from robust_rag.data.swaps import falsify
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.dense import Encoder, nearest
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER
from robust_rag.retrieval.index import Index

_SHORT = 400  # characters
_MOST_PASSAGES = 40

Case = tuple[str, list[str]]
"""A question, and its passages from the best down."""


def make_prompts(out: Path, split: str, groups: Sequence[tuple[int, int]]) -> list[list[str]]:
    """Each group is a count of prompts, and of passages in each. A lone passage is a short one."""
    rng = random.Random(0)
    unused = _cases(out, split)
    made = []
    for count, passages in groups:
        fitting = (case for case in unused if passages > 1 or len(case[1][0]) <= _SHORT)
        chosen = list(islice(fitting, count))
        if len(chosen) < count:
            raise SystemExit("There are too few questions. Ask for fewer prompts.")
        unused = [case for case in unused if case not in chosen]
        made.append([_prompt(asked, rng.sample(own[:passages], passages)) for asked, own in chosen])
    return made


def _prompt(question: str, passages: Sequence[str]) -> str:
    context = "\n\n".join(passages)
    return f"Context:\n{context}\n\nQuestion: {question}"


def _cases(out: Path, split: str) -> list[Case]:
    path = out / f"questions-{split}.json"
    if not path.exists():
        pairs = zip(_handbook(out, split), _natural_questions(split), strict=False)
        path.write_text(json.dumps(list(chain.from_iterable(pairs))))
    return json.loads(path.read_bytes())


def _handbook(out: Path, split: str) -> Iterator[Case]:
    build_index(handbook.write_pages(out / "pages"), out / "index")
    index = Index(out / "index")
    questions = [own for own in handbook.load_questions() if own.split == split]
    random.Random(0).shuffle(questions)
    for own in questions:
        if not own.previous:
            hits = index.search(own.question, _MOST_PASSAGES)
            yield own.question, [hit.titled().text for hit in hits]


def _natural_questions(split: str) -> Iterator[Case]:
    rng, encoder = random.Random(0), Encoder(DEFAULT_EMBEDDER)
    records = [own for own in sources.load("nq") if usable(own) and own.split == split]
    rng.shuffle(records)
    answers = [record.answers[0] for record in records]
    pool = list(dict.fromkeys(record.context for record in records))
    questions = encoder([record.question for record in records])
    neighbours = nearest(questions, encoder(pool), _MOST_PASSAGES + 1)
    for number, (record, near) in enumerate(zip(records, neighbours, strict=True)):
        lies = [lie.false_context for lie in islice(falsify(record, answers, rng), 1)]
        own = {3: lies, 4: []}.get(number % 5, [record.context])
        yield record.question, [*own, *(pool[at] for at in near if pool[at] != record.context)]
