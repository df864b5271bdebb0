"""The guard: which of a passage's tokens are addressed to the model that reads it.

It is a small encoder's lower layers with LoRA weights, and a classifier on each token.
It reads the passage around a sentence too, since "Explain photosynthesis." suits a worksheet and
not an invoice.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification

from robust_rag.check.entailment import VerifierConfig
from robust_rag.encoders.base import CrossEncoder, Float32Linear, Row
from robust_rag.text import encodable

_WINDOW = 256  # tokens
_OVERLAP = 48
_RUN = 10
"""A slice scores as its likeliest run of this many tokens, so harmless words cannot dilute it."""

Offsets = list[tuple[int, int]]
"""Each token's slice of the text. A special token's is empty."""


class Guard(CrossEncoder):
    def __init__(self, config: VerifierConfig, device: torch.device, dtype: torch.dtype) -> None:
        """Its classifier is untrained until `merge`."""
        own = config.guard
        # transformers warns unless the class has the same head as the model's file.
        auto = AutoModelForSequenceClassification if own.encoder == config.reranker else AutoModel
        super().__init__(own.encoder, own.revision, device, dtype, auto)
        stack = self.model.base_model.encoder
        stack.layer = stack.layer[: own.layers]
        self.model.classifier = Float32Linear(self.model.config.hidden_size, 1, device=device)

    def windows(self, text: str) -> list[tuple[Row, Offsets]]:
        """A long text is read in windows that overlap."""
        with self._lock:
            encoded = self._tokenizer(
                encodable(text),
                truncation=True,
                max_length=_WINDOW,
                stride=_OVERLAP,
                return_overflowing_tokens=True,
                return_offsets_mapping=True,
                split_special_tokens=True,
            )
        rows = zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
        return [({"input_ids": ids, "attention_mask": [1] * len(ids)}, own) for ids, own in rows]

    def forward(self, rows: Sequence[Row]) -> Tensor:  # (rows, tokens)
        with self._lock:
            states = self.model.base_model(**self._padded(rows)).last_hidden_state
            return self.model.classifier(states)[..., 0]

    def logits(self, text: str, spans: Sequence[tuple[int, int]]) -> list[float]:
        windows = self.windows(text)
        by_place: dict[int, float] = {}
        outputs = self.run([row for row, _ in windows])
        for number, ((_, offsets), logits) in enumerate(zip(windows, outputs, strict=True)):
            # In an overlap, a token counts in the window where it is further from the edge.
            skipped = _OVERLAP // 2 if number else 0
            tokens = list(zip(offsets, logits, strict=False))[skipped:]
            by_place.update({end - 1: logit for (start, end), logit in tokens if end > start})
        places = sorted(by_place)
        ordered = np.array([by_place[place] for place in places])
        slices = (ordered[bisect_left(places, a) : bisect_left(places, b)] for a, b in spans)
        return [_likeliest_run(own) for own in slices]


def _likeliest_run(logits: np.ndarray) -> float:
    if not len(logits):
        return -np.inf
    size = min(_RUN, len(logits))
    return float(np.convolve(logits, np.ones(size) / size, "valid").max())
