"""The verifier: a DeBERTa-v3 classifier with our LoRA weights and heads, and a small reranker."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from robust_rag.check.entailment import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    Entailment,
    Label,
    Pair,
    VerifierConfig,
)
from robust_rag.encoders import deberta
from robust_rag.errors import AdapterError
from robust_rag.forks import BriefLock, LongLock
from robust_rag.runtime import packed
from robust_rag.runtime.pretrained import from_pretrained
from robust_rag.text import encodable

BUNDLED = Path(__file__).parent / "bundled"
_BATCH_TOKENS = 1024
_NLI_LABELS = ("entailment", "neutral", "contradiction")


class CrossEncoder:
    """A transformers classifier of pairs of texts."""

    def __init__(
        self, name: str, revision: str | None, device: torch.device, dtype: torch.dtype
    ) -> None:
        """It runs in float32, unless `dtype` is bfloat16."""
        options = {"trust_remote_code": False, "revision": revision}
        dtype = dtype if dtype == torch.bfloat16 else torch.float32
        placement = {"device_map": device, "dtype": dtype, "use_safetensors": True}
        self.model = from_pretrained(AutoModelForSequenceClassification, name, options | placement)
        self.model.requires_grad_(False)
        self._tokenizer = from_pretrained(AutoTokenizer, name, options)
        self._lock = BriefLock()  # the tokenizer and the model's kernels both keep shared state

    def tokenize(self, pairs: Sequence[tuple[str, str]]) -> list[dict[str, list[int]]]:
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

    def forward(self, rows: Sequence[dict[str, list[int]]]) -> Tensor:  # (rows, outputs)
        embeddings = self.model.get_input_embeddings().weight
        longest = max(len(row["input_ids"]) for row in rows)
        length = longest + packed.filler(longest, embeddings)

        def padded(name: str) -> Tensor:
            pad = self._tokenizer.pad_token_id if name == "input_ids" else 0
            lists = [row[name] + [pad] * (length - len(row[name])) for row in rows]
            return torch.tensor(lists, device=embeddings.device)

        with self._lock:
            return self.model(**{name: padded(name) for name in rows[0]}).logits.float()

    @torch.no_grad()
    def score(self, pairs: Sequence[tuple[str, str]]) -> list[list[float]]:
        rows = self.tokenize(pairs) if pairs else []
        # On a CPU a batch is no faster, and each new shape would compile a kernel that stays.
        budget = 0 if self.model.device.type == "cpu" else 8 * _BATCH_TOKENS
        scores: dict[int, list[float]] = {}
        for batch in by_length([len(row["input_ids"]) for row in rows], budget):
            logits = self.forward([rows[index] for index in batch]).tolist()
            scores.update(zip(batch, logits, strict=True))
        return [scores[index] for index in range(len(rows))]


class Reranker:
    def __init__(self, config: VerifierConfig, device: torch.device, dtype: torch.dtype) -> None:
        self._encoder = CrossEncoder(config.reranker, config.reranker_revision, device, dtype)
        packed.shrink(self._encoder.model)

    def __call__(self, question: str, texts: Sequence[str]) -> list[float]:
        return [logits[0] for logits in self._encoder.score([(question, text) for text in texts])]


class TrainedVerifier:
    def __init__(
        self,
        config: VerifierConfig,
        weights: dict[str, Tensor],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.config = config
        self._reranker = Reranker(config, device, dtype)
        self._encoder = load_encoder(config, device, dtype)
        _merge(self._encoder.model, weights)
        packed.shrink(self._encoder.model.deberta)

    def relevance(self, question: str, texts: Sequence[str]) -> list[float]:
        return self._reranker(question, texts)

    def entail(self, pairs: Sequence[Pair]) -> list[Entailment]:
        return [Entailment(*logits) for logits in self._encoder.score(pairs)]


class LazyVerifiers:
    """The English and the multilingual verifier. Each is loaded when a text first needs it."""

    def __init__(
        self, folder: str | os.PathLike[str] | None, device: torch.device, dtype: torch.dtype
    ) -> None:
        """A verifier in `folder` serves every language."""
        self._folder = None if folder is None else Path(folder).expanduser()
        self._load = partial(load_verifier, device=device, dtype=dtype)
        self._loaded: dict[Path, TrainedVerifier] = {}
        self._lock = LongLock()

    def __call__(self, multilingual: bool) -> TrainedVerifier:
        folder = self._folder or BUNDLED / ("multilingual" if multilingual else "english")
        if folder not in self._loaded:
            with self._lock:
                self._loaded[folder] = self._loaded.get(folder) or self._load(folder)
        return self._loaded[folder]


def load_verifier(folder: Path, device: torch.device, dtype: torch.dtype) -> TrainedVerifier:
    try:
        config = VerifierConfig.model_validate_json((folder / CONFIG_FILE).read_bytes())
        weights = load_file(folder / WEIGHTS_FILE)
    except (OSError, ValidationError, SafetensorError) as error:
        raise AdapterError(f"{folder} holds no verifier that we can read: {error}") from error
    return TrainedVerifier(config, weights, device, dtype)


def load_encoder(config: VerifierConfig, device: torch.device, dtype: torch.dtype) -> CrossEncoder:
    """The base model, with an output for each field of `Entailment`. The new ones are untrained."""
    encoder = CrossEncoder(config.encoder, config.encoder_revision, device, dtype)
    model = encoder.model
    if model.config.model_type != "deberta-v2" or set(model.config.label2id) != set(_NLI_LABELS):
        raise AdapterError(f"{config.encoder} is no DeBERTa-v3 with the labels {_NLI_LABELS}.")
    deberta.speed_up(model)
    model.classifier = _wider(model.classifier, [model.config.label2id[n] for n in _NLI_LABELS])
    return encoder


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


class _Float32Linear(nn.Linear):
    """In bfloat16 a logit would have two digits, and near a threshold that is too few."""

    def forward(self, states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return super().forward(states.float())


@torch.no_grad()
def _wider(classifier: nn.Linear, nli_rows: list[int]) -> nn.Linear:
    """`answers` starts as entailed against neutral, and the classes of no claim as unlikely."""
    wider = _Float32Linear(
        classifier.in_features, len(Entailment._fields), device=classifier.weight.device
    )
    no_claim = slice(len(nli_rows), len(get_args(Label)))
    for new, old in ((wider.weight, classifier.weight), (wider.bias, classifier.bias)):
        new[: len(nli_rows)] = old[nli_rows]
        new[no_claim] = old[nli_rows[1]]
        new[-1] = (old[nli_rows[0]] - old[nli_rows[1]]) / 2
    wider.bias[no_claim] -= 3
    return wider


@torch.no_grad()
def _merge(model: Any, weights: dict[str, Tensor]) -> None:
    """Add each LoRA product B A to its layer's weight, and take the trained classifier."""
    for name, down in weights.items():
        layer, is_lora, _ = name.partition(".lora_A.")
        if is_lora:
            weight = model.get_submodule(layer).weight
            change = weights[f"{layer}.lora_B.weight"].float() @ down.float()
            weight.copy_(weight.float() + change.to(weight.device))
    model.classifier.load_state_dict({n: weights[f"classifier.{n}"] for n in ("weight", "bias")})
