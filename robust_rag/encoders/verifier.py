"""The verifier: a DeBERTa-v3 classifier with our LoRA weights, a small reranker, and the guard."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from robust_rag.check.entailment import (
    CONFIG_FILE,
    GUARD_FILE,
    WEIGHTS_FILE,
    Entailment,
    Label,
    Pair,
    VerifierConfig,
)
from robust_rag.encoders import deberta
from robust_rag.encoders.base import CrossEncoder, Float32Linear, pack
from robust_rag.encoders.fingerprint import BUNDLED
from robust_rag.encoders.guard import Guard
from robust_rag.errors import AdapterError
from robust_rag.forks import LongLock

_NLI_LABELS = ("entailment", "neutral", "contradiction")


class Reranker:
    def __init__(self, config: VerifierConfig, device: torch.device, dtype: torch.dtype) -> None:
        self._encoder = CrossEncoder(config.reranker, config.reranker_revision, device, dtype)
        pack(self._encoder.model)

    def __call__(self, question: str, texts: Sequence[str]) -> list[float]:
        return [logits[0] for logits in self._encoder.score([(question, text) for text in texts])]


class TrainedVerifier:
    def __init__(
        self,
        config: VerifierConfig,
        weights: dict[str, Tensor],
        guard_weights: dict[str, Tensor],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.config = config
        self._reranker = Reranker(config, device, dtype)
        self._encoder = load_encoder(config, device, dtype)
        self._encoder.merge(weights)
        self._guard = Guard(config, device, dtype)
        self._guard.merge(guard_weights)

    def relevance(self, question: str, texts: Sequence[str]) -> list[float]:
        return self._reranker(question, texts)

    def entail(self, pairs: Sequence[Pair]) -> list[Entailment]:
        return [Entailment(*logits) for logits in self._encoder.score(pairs)]

    def instructions(self, text: str, spans: Sequence[tuple[int, int]]) -> list[float]:
        return self._guard.logits(text, spans)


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
        weights = [load_file(folder / name) for name in (WEIGHTS_FILE, GUARD_FILE)]
    except (OSError, ValidationError, SafetensorError) as error:
        raise AdapterError(f"{folder} holds no verifier that we can read: {error}") from error
    return TrainedVerifier(config, weights[0], weights[1], device, dtype)


def load_encoder(config: VerifierConfig, device: torch.device, dtype: torch.dtype) -> CrossEncoder:
    """The base model, with an output for each field of `Entailment`. The new ones are untrained."""
    encoder = CrossEncoder(config.encoder, config.encoder_revision, device, dtype)
    model = encoder.model
    known = model.config.label2id
    # A model of two classes does not yet tell a neutral claim from a contradicted one.
    rows = [known.get(name, known.get("not_entailment")) for name in _NLI_LABELS]
    if model.config.model_type != "deberta-v2" or None in rows or "entailment" not in known:
        raise AdapterError(f"{config.encoder} is no DeBERTa-v3 for natural language inference.")
    deberta.speed_up(model)
    model.classifier = _wider(model.classifier, rows)
    return encoder


@torch.no_grad()
def _wider(classifier: nn.Linear, nli_rows: list[int]) -> nn.Linear:
    """`answers` starts as entailed against neutral, and the classes of no claim as unlikely."""
    wider = Float32Linear(
        classifier.in_features, len(Entailment._fields), device=classifier.weight.device
    )
    no_claim = slice(len(nli_rows), len(get_args(Label)))
    for new, old in ((wider.weight, classifier.weight), (wider.bias, classifier.bias)):
        new[: len(nli_rows)] = old[nli_rows]
        new[no_claim] = old[nli_rows[1]]
        new[-1] = (old[nli_rows[0]] - old[nli_rows[1]]) / 2
    wider.bias[no_claim] -= 3
    return wider
