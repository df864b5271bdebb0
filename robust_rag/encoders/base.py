"""What the small encoders share: loading, padding, batching and merging LoRA weights."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from robust_rag.encoders import deberta
from robust_rag.forks import BriefLock
from robust_rag.runtime import packed
from robust_rag.runtime.pretrained import from_pretrained
from robust_rag.text import encodable

_BATCH_TOKENS = 1024

Row = dict[str, list[int]]
"""One text or pair, as the tokenizer gives it."""


def load_with_tokenizer(
    auto: Any,
    name: str | os.PathLike[str],
    revision: str | None,
    device: torch.device,
    dtype: torch.dtype,
) -> tuple[Any, Any]:
    """The model is frozen. It runs in float32, unless `dtype` is bfloat16."""
    options = {"trust_remote_code": False, "revision": revision}
    dtype = dtype if dtype == torch.bfloat16 else torch.float32
    placement = {"device_map": device, "dtype": dtype, "use_safetensors": True}
    model = from_pretrained(auto, name, options | placement).requires_grad_(False)
    return model, from_pretrained(AutoTokenizer, name, options)


@torch.no_grad()
def pack(model: nn.Module) -> None:
    """Round an encoder's float32 weights to float16, so that every linear layer can be packed.

    That is eight times finer than the bfloat16 that the encoders are calibrated in.
    """
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.weight.dtype == torch.float32:
            layer.weight.copy_(layer.weight.half())
    packed.shrink(model)


class CrossEncoder:
    """A transformers classifier of pairs of texts."""

    def __init__(
        self,
        name: str,
        revision: str | None,
        device: torch.device,
        dtype: torch.dtype,
        auto: Any = AutoModelForSequenceClassification,
    ) -> None:
        self.model, self._tokenizer = load_with_tokenizer(auto, name, revision, device, dtype)
        self._lock = BriefLock()  # the tokenizer and the model's kernels both keep shared state

    def tokenize(self, pairs: Sequence[tuple[str, str]]) -> list[Row]:
        firsts, seconds = ([encodable(pair[side]) for pair in pairs] for side in (0, 1))
        with self._lock:
            encoded = self._tokenizer(
                firsts,
                seconds,
                truncation=True,
                max_length=deberta.MAX_TOKENS,
                split_special_tokens=True,
            )
        return [{name: encoded[name][row] for name in encoded} for row in range(len(pairs))]

    def forward(self, rows: Sequence[Row]) -> Tensor:  # (rows, outputs)
        with self._lock:
            return self.model(**self._padded(rows)).logits.float()

    @torch.no_grad()
    def run(self, rows: Sequence[Row]) -> list[list[float]]:
        """`forward`, for any number of rows."""
        # On a CPU a batch is no faster, and each new shape would compile a kernel that stays.
        budget = 0 if self.model.device.type == "cpu" else 8 * _BATCH_TOKENS
        scores: dict[int, list[float]] = {}
        for batch in by_length([len(row["input_ids"]) for row in rows], budget):
            logits = self.forward([rows[index] for index in batch]).tolist()
            scores.update(zip(batch, logits, strict=True))
        return [scores[index] for index in range(len(rows))]

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[list[float]]:
        return self.run(self.tokenize(pairs)) if pairs else []

    @torch.no_grad()
    def merge(self, weights: dict[str, Tensor]) -> None:
        """Add each LoRA product B A to its layer's weight, and take the trained classifier."""
        for name, down in weights.items():
            layer, is_lora, _ = name.partition(".lora_A.")
            if is_lora:
                weight = self.model.get_submodule(layer).weight
                change = weights[f"{layer}.lora_B.weight"].float() @ down.float()
                weight.copy_(weight.float() + change.to(weight.device))
        own = {name: weights[f"classifier.{name}"] for name in ("weight", "bias")}
        self.model.classifier.load_state_dict(own)
        pack(self.model.base_model)

    def _padded(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        embeddings = self.model.get_input_embeddings().weight
        longest = max(len(row["input_ids"]) for row in rows)
        length = longest + packed.filler(longest, embeddings)

        def padded(name: str) -> Tensor:
            pad = self._tokenizer.pad_token_id if name == "input_ids" else 0
            lists = [row[name] + [pad] * (length - len(row[name])) for row in rows]
            return torch.tensor(lists, device=embeddings.device)

        return {name: padded(name) for name in rows[0]}


class Float32Linear(nn.Linear):
    """In bfloat16 a logit would have two digits, and near a threshold that is too few."""

    def forward(self, states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return super().forward(states.float())


def by_length(lengths: Sequence[int], tokens: int = _BATCH_TOKENS) -> Iterator[list[int]]:
    """Batches of indexes, with rows of like length, and at most this many tokens once padded."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > tokens:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
