"""What the gate reads of each training sample."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch import Tensor

from robust_rag import background
from robust_rag.adapters.store import GateInputs
from robust_rag.check.evidence import Features, Memory
from robust_rag.generators import Generator
from robust_rag.grft import gate, memory
from robust_rag.journal import Journal, digest
from robust_rag.progress import track
from robust_rag.train.runs import Run
from robust_rag.train.samples import Stored


def gate_features(run: Run, samples: Sequence[Stored], inputs: GateInputs) -> Tensor:
    """Of the shape (samples, features)."""
    recalled = _recalled(run, samples) if gate.reads_memory(inputs) else [{} for _ in samples]

    def vector(item: Stored, scalars: Features) -> Tensor:
        return gate.vector(inputs, item.tensor("features"), item.tensor("prompt_state"), scalars)

    return torch.stack(list(map(vector, samples, recalled)))


def _recalled(run: Run, samples: Sequence[Stored]) -> list[Features]:
    """Each question is asked once, however many samples it has."""
    drafts: dict[str, list[str]] = {}
    for item in samples:
        drafts.setdefault(item.sample.case.record.question, []).append(item.draft)
    keys = {question: digest(question, own) for question, own in drafts.items()}
    with Journal(run.work / "closed-book.sqlite") as journal:
        todo = [question for question, key in keys.items() if journal.get(key) is None]
        work = (partial(_ask, run.generator, question, drafts[question]) for question in todo)
        asked = background.in_order(work, run.generator.batch_size)
        tracked = track(asked, "Asking closed-book", len(keys), len(keys) - len(todo))
        for question, found in zip(todo, tracked, strict=True):
            journal.put(keys[question], found)
        kept = {question: journal.get(key) for question, key in keys.items()}

    def scalars(item: Stored) -> Features:
        question = item.sample.case.record.question
        recalled, logprob = Memory(**kept[question]["memory"]), kept[question]["drafts"][item.draft]
        return memory.scalars(recalled, item.draft, logprob, question, item.sample.context)

    return list(map(scalars, samples))


async def _ask(generator: Generator, question: str, drafts: Sequence[str]) -> dict[str, Any]:
    with closing(generator.session()) as session:
        recalled = await memory.recall(session, question)
        logprobs = {draft: await memory.draft_logprob(session, question, draft) for draft in drafts}
    return {"memory": asdict(recalled), "drafts": logprobs}
