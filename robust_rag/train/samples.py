"""Training samples, each read by the model once and kept on disk.

The edit touches only the last few tokens, and only above one layer. So the keys and values of
all earlier tokens never change, nor do that layer's states: both are computed here, once.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from robust_rag import disk
from robust_rag.answer import Message
from robust_rag.check.short_answers import short_answer_in
from robust_rag.data.cases import Case, CaseBuilder
from robust_rag.data.scenario import Scenario
from robust_rag.data.selection import Selection
from robust_rag.engine.cache import KVCache
from robust_rag.engine.programs import Program
from robust_rag.engine.tap import Tap
from robust_rag.generators.local import LocalGenerator
from robust_rag.grft import drafting, markers
from robust_rag.journal import digest
from robust_rag.progress import track
from robust_rag.train.wordings import any_wording

_WITH_COMPANY = 0.25  # the share of samples with further, unhelpful passages, as retrieval gives


@dataclass(frozen=True)
class Sample:
    case: Case
    messages: list[Message]
    target: str | None
    """What the edited model should say; None for a sample that teaches the heads alone."""

    @property
    def context(self) -> str:
        return "\n\n".join(self.case.passages)


def make_samples(
    questions: Selection, builder: CaseBuilder, false_contexts: int, seed: int
) -> Iterator[Sample]:
    """The paper's four kinds, and for the heads some unknown questions with unhelpful context."""
    rng = random.Random(seed)

    def samples(cases: list[Case], *, target: bool = True) -> Iterator[Sample]:
        for case in cases:
            passages = list(case.passages)
            if rng.random() < _WITH_COMPANY:
                near = builder.cases(case.record, Scenario.DISTRACTED, 4)
                others = [c.passages[0] for c in near if c.passages != case.passages]
                passages += others[: rng.randint(1, 3)]
                rng.shuffle(passages)
            yield Sample(
                Case(case.record, case.scenario, tuple(passages)),
                any_wording(case.record.question, passages, rng),
                _target(case) if target else None,
            )

    def unhelpful() -> Scenario:
        return rng.choice([Scenario.RANDOM, Scenario.DISTRACTED, Scenario.DISTRACTED])

    for record in questions.known:
        yield from samples(builder.cases(record, Scenario.MATCHED))
        yield from samples(builder.cases(record, Scenario.CONTRADICTORY, false_contexts))
        yield from samples(builder.cases(record, unhelpful()))
    for number, record in enumerate(questions.unknown):
        yield from samples(builder.cases(record, Scenario.HELPFUL))
        if number % 3 == 0:
            yield from samples(builder.cases(record, unhelpful()), target=False)


def _target(case: Case) -> str:
    answer, lie = case.unquoted_answers
    if case.scenario is Scenario.CONTRADICTORY:
        return markers.contradictory(answer, lie)
    return markers.normal(answer) if case.scenario.true_context else markers.unhelpful(answer)


@dataclass(frozen=True)
class Stored:
    """A sample that the model has read."""

    sample: Sample
    path: Path

    def tensor(self, name: str) -> Tensor:
        """One of "features", "prompt_state" and "draft" (UTF-8).

        With a target there are also "tokens", "target" and "states".
        """
        with safe_open(self.path, "pt") as file:
            return file.get_tensor(name)

    @property
    def is_read(self) -> bool:
        """A file without all that a gate may read is made again."""
        if not self.path.exists():
            return False
        with safe_open(self.path, "pt") as file:
            return "prompt_state" in file.offset_keys()

    @property
    def draft(self) -> str:
        return bytes(self.tensor("draft").tolist()).decode()

    def cache(self) -> KVCache:
        """Of the tokens before the edited ones, in the layers above the edit."""
        cache = KVCache()
        with safe_open(self.path, "pt") as file:
            cache.tokens = file.get_tensor("context").tolist()
            for layer in file.get_tensor("layers").tolist():
                cache.layers[layer] = file.get_tensor(f"k{layer}"), file.get_tensor(f"v{layer}")
        return cache


def read_samples(
    generator: LocalGenerator, samples: Sequence[Sample], layer: int, positions: int, folder: Path
) -> list[Stored]:
    """Run the model over the samples that are not yet in the folder."""
    stored = [
        Stored(s, folder / f"{digest(s.messages, s.target, layer, positions)}.safetensors")
        for s in samples
    ]
    todo = [item for item in stored if not item.is_read]
    finished = generator.model.run(_read(generator, item, layer, positions) for item in todo)
    for _ in track(finished, "Reading samples", len(stored), len(stored) - len(todo)):
        pass
    return stored


def _read(generator: LocalGenerator, item: Stored, layer: int, positions: int) -> Program[None]:
    model, sample = generator.model, item.sample
    question = sample.case.record.question
    drafted = yield from drafting.trace(generator, layer, sample.messages, question, sample.context)
    tensors = {
        "features": drafted.features,
        "prompt_state": drafted.prompt_state,
        "draft": torch.tensor(
            list((short_answer_in(drafted.completion) or "").encode()), dtype=torch.uint8
        ),
    }
    if sample.target is not None:
        first = drafting.first_edited(drafted.tokens, positions)
        target = [*model.tokenizer.encode(sample.target), model.end_tokens[0]]
        tokens = drafted.tokens + target[:-1]
        tap = Tap()
        yield [model.sequence(tokens, 0, after=drafted.cache.fork(first), hooks={layer: tap})]
        above = drafted.cache.fork(first, first_layer=layer + 1)
        tensors |= {
            "context": torch.tensor(tokens[:first]),
            "tokens": torch.tensor(tokens[first:]),
            "target": torch.tensor(target),
            "states": tap.states(),
            "layers": torch.tensor(list(above.layers)),
        }
        for index, (keys, values) in above.layers.items():
            tensors |= {f"k{index}": keys, f"v{index}": values}
    with disk.replacing(item.path.parent) as new:
        save_file({name: t.cpu().contiguous() for name, t in tensors.items()}, new / item.path.name)
