"""What the gate reads of each training sample."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial

import torch
from torch import Tensor

from robust_rag import resuming
from robust_rag.adapters.store import GateInputs
from robust_rag.check.evidence import Features, Memory
from robust_rag.generators import Generator
from robust_rag.grft import gate, memory
from robust_rag.journal import Journal, digest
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
    questions = [item.sample.case.record.question for item in samples]
    work = {digest(question): partial(_ask, run.generator, question) for question in questions}
    with Journal(run.work / "closed-book.sqlite") as journal:
        kept = resuming.results(journal, work, run.generator.batch_size, "Asking closed-book")
    return [
        memory.scalars(Memory(**kept[digest(question)]), item.draft, question, item.sample.context)
        for question, item in zip(questions, samples, strict=True)
    ]


async def _ask(generator: Generator, question: str) -> dict[str, object]:
    with closing(generator.session()) as session:
        return asdict(await memory.recall(session, question))
