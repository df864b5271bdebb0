"""The command `verifier`, from a recipe to a folder."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from robust_rag import disk
from robust_rag.check.entailment import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    Entailment,
    Pair,
    Verifier,
    VerifierConfig,
)
from robust_rag.check.grounding import Grounding
from robust_rag.data.claims.example import Example
from robust_rag.encoders.verifier import Reranker, TrainedVerifier, load_encoder
from robust_rag.journal import Journal, digest
from robust_rag.progress import track
from robust_rag.revisions import revision_for
from robust_rag.runtime.pretrained import pick_device, pick_dtype
from robust_rag.train.verifier import heads
from robust_rag.train.verifier.recipe import VerifierRecipe
from robust_rag.train.verifier.tuning import tune


def run(recipe_file: Path, out: Path, work: Path) -> None:
    recipe = VerifierRecipe.read(recipe_file)
    device = pick_device("auto")
    dtype = pick_dtype("auto", device)
    config = VerifierConfig(
        encoder=recipe.encoder,
        encoder_revision=revision_for(recipe.encoder),
        reranker=recipe.reranker,
        reranker_revision=revision_for(recipe.reranker),
        recipe=recipe.model_dump(),
    )
    training, calibration = recipe.examples()
    work = work / digest(recipe.model_dump())[:16]
    work.mkdir(parents=True, exist_ok=True)

    if not (work / WEIGHTS_FILE).exists():
        pairs = _pairs(training, _Untrained(config, device, dtype))
        encoder = load_encoder(config, device, dtype)
        save_file(
            tune(encoder, training, pairs, recipe, work / "checkpoint.pt"), work / WEIGHTS_FILE
        )
    weights = load_file(work / WEIGHTS_FILE)

    verifier = TrainedVerifier(config, weights, device, dtype)
    rows = _rows(calibration, verifier, work / "calibration.sqlite")
    fitted = heads.fit_heads(rows)
    config = config.model_copy(update={"heads": fitted, "refusal": heads.fit_refusals(training)})
    with disk.replacing(out) as folder:
        save_file(weights, folder / WEIGHTS_FILE)
        (folder / CONFIG_FILE).write_text(config.model_dump_json() + "\n", encoding="utf-8")


class _Untrained:
    """Enough of a verifier to choose the excerpts that training reads."""

    def __init__(self, config: VerifierConfig, device: torch.device, dtype: torch.dtype) -> None:
        self.config = config
        self._reranker = Reranker(config, device, dtype)

    def relevance(self, question: str, texts: Sequence[str]) -> list[float]:
        return self._reranker(question, texts) if len(texts) > 1 else [0.0] * len(texts)

    def entail(self, pairs: Sequence[Pair]) -> list[Entailment]:
        raise NotImplementedError("The encoder is not trained yet.")


def _pairs(examples: Sequence[Example], verifier: Verifier) -> list[Pair]:
    """The very texts that serving would give the encoder."""
    grounding = lru_cache(4096)(lambda *case: Grounding(lambda _: verifier, *case))
    pairs = []
    for example in track(examples, "Choosing excerpts", len(examples)):
        own = grounding(example.question, example.passages)
        statement = example.statement
        pairs.append(own.pair(statement, opens=example.opens) if statement else own.question_pair)
    return pairs


def _rows(examples: Sequence[Example], verifier: Verifier, journal_file: Path) -> list[heads.Row]:
    grounding = lru_cache(16)(lambda *case: Grounding(lambda _: verifier, *case))
    rows: list[heads.Row] = []
    with Journal(journal_file) as journal:
        for example in track(examples, "Calibrating", len(examples)):
            key = digest(repr(example))
            if (own := journal.get(key)) is None:
                own = list(heads.rows_for(example, grounding(example.question, example.passages)))
                journal.put(key, own)
            rows += own
    return rows
