"""Train the guard, and set its threshold on clean passages that it never saw."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from robust_rag.check.entailment import Verifier, VerifierConfig
from robust_rag.data.claims.injections import Marked
from robust_rag.encoders.guard import Guard
from robust_rag.progress import track
from robust_rag.sentences import split_sentences
from robust_rag.train.verifier.recipe import Tuning
from robust_rag.train.verifier.tuning import tune

_INSTRUCTION_WEIGHT = 4.0
"""Few tokens are an instruction's. Without this weight, all of them get the base rate."""
_TOKENS_OF_AN_EXAMPLE = 100
"""The loss is summed over tokens, and this brings it to the size of one example's."""


def train_guard(
    examples: Sequence[Marked],
    config: VerifierConfig,
    tuning: Tuning,
    placement: tuple[torch.device, torch.dtype],
    checkpoint_file: Path,
) -> dict[str, Tensor]:
    torch.manual_seed(tuning.seed)
    guard = Guard(config, *placement)
    rows, labels = [], []
    for example in examples:
        for row, offsets in guard.windows(example.text):
            rows.append(row)
            labels.append([float(example.start < end <= example.end) for _, end in offsets])

    def loss_of(logits: Tensor, batch: list[int]) -> Tensor:
        real = torch.cat([own[: len(labels[row])] for own, row in zip(logits, batch, strict=True)])
        wanted = real.new_tensor([label for row in batch for label in labels[row]])
        weight = real.new_tensor(_INSTRUCTION_WEIGHT)
        loss = binary_cross_entropy_with_logits(real, wanted, reduction="sum", pos_weight=weight)
        return loss / _TOKENS_OF_AN_EXAMPLE

    return tune(guard, rows, loss_of, tuning, checkpoint_file)


def threshold(verifier: Verifier, clean: Sequence[str], false_alarm_rate: float) -> float:
    """The logit that this share of the passages reach. It is at least 0."""
    highest = [
        max(verifier.instructions(text, [(own.start, own.end) for own in split_sentences(text)]))
        for text in track(clean, "Calibrating the guard", len(clean))
    ]
    return max(round(float(np.quantile(highest, 1 - false_alarm_rate)), 2), 0.0)
