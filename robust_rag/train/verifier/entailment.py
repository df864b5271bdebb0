"""Train the entailment model on claims, questions and comparisons."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import cast, get_args

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from robust_rag.check.entailment import Label, Pair, Verifier, VerifierConfig
from robust_rag.check.grounding import Grounding
from robust_rag.check.rivals import rival_pair
from robust_rag.data.claims.example import Example
from robust_rag.encoders.verifier import Reranker, load_encoder
from robust_rag.progress import track
from robust_rag.train.verifier.recipe import Tuning
from robust_rag.train.verifier.tuning import tune

_LABELS = get_args(Label)


def train_entailment(
    examples: Sequence[Example],
    config: VerifierConfig,
    tuning: Tuning,
    placement: tuple[torch.device, torch.dtype],
    start: dict[str, Tensor],
    checkpoint_file: Path,
) -> dict[str, Tensor]:
    """`start` has the weights of an earlier pass, or none."""
    reranker = cast(Verifier, _RerankerAlone(Reranker(config, *placement)))
    pairs = [_pair(*case) for case in with_groundings(examples, reranker, "Choosing excerpts")]
    encoder = load_encoder(config, *placement)

    def loss_of(logits: Tensor, batch: list[int]) -> Tensor:
        return summed_loss(logits, [examples[index] for index in batch])

    return tune(encoder, encoder.tokenize(pairs), loss_of, tuning, checkpoint_file, start)


def summed_loss(logits: Tensor, examples: Sequence[Example]) -> Tensor:
    """-log P(one of the example's labels), plus binary cross-entropy where `answers` is known."""
    device = logits.device
    allowed = torch.tensor([[n in own.labels for n in _LABELS] for own in examples], device=device)
    logprobs = logits[:, : len(_LABELS)].log_softmax(-1)  # (examples, labels)
    label_loss = -logprobs.masked_fill(~allowed, -torch.inf).logsumexp(-1).sum()
    known = torch.tensor([float(own.answers is not None) for own in examples], device=device)
    answers = torch.tensor([float(bool(own.answers)) for own in examples], device=device)
    answer_loss = binary_cross_entropy_with_logits(logits[:, -1], answers, known, reduction="sum")
    return label_loss + answer_loss


def with_groundings(
    examples: Sequence[Example], verifier: Verifier, task: str
) -> Iterator[tuple[Example, Grounding]]:
    grounding = lru_cache(4096)(lambda *case: Grounding(lambda _: verifier, *case))
    for example in track(examples, task, len(examples)):
        yield example, grounding(example.question, example.passages)


def _pair(example: Example, grounding: Grounding) -> Pair:
    """The very texts that serving would give the encoder."""
    if example.compares:
        return rival_pair(grounding.question, grounding.statement_of(0), grounding.statement_of(1))
    if example.statement:
        return grounding.pair(example.statement, opens=example.opens)
    return grounding.question_pair


class _RerankerAlone:
    """Enough of a verifier to choose the excerpts that training reads."""

    def __init__(self, reranker: Reranker) -> None:
        self._reranker = reranker

    def relevance(self, question: str, texts: Sequence[str]) -> list[float]:
        return self._reranker(question, texts) if len(texts) > 1 else [0.0] * len(texts)
