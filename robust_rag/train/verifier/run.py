"""The command `verifier`, from a recipe to a folder."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from robust_rag import disk
from robust_rag.check.entailment import (
    CONFIG_FILE,
    GUARD_FILE,
    WEIGHTS_FILE,
    Entailment,
    GuardConfig,
    Pair,
    Verifier,
    VerifierConfig,
)
from robust_rag.encoders.verifier import TrainedVerifier
from robust_rag.journal import Journal, digest
from robust_rag.revisions import revision_for
from robust_rag.runtime.pretrained import pick_device, pick_dtype
from robust_rag.train.verifier import guard, heads
from robust_rag.train.verifier.entailment import train_entailment, with_groundings
from robust_rag.train.verifier.recipe import VerifierRecipe


def run(recipe_file: Path, out: Path, work: Path) -> None:
    recipe = VerifierRecipe.read(recipe_file)
    device = pick_device("auto")
    placement = device, pick_dtype("auto", device)
    guard_encoder = recipe.guard.encoder or recipe.reranker
    config = VerifierConfig(
        encoder=recipe.encoder,
        encoder_revision=revision_for(recipe.encoder),
        reranker=recipe.reranker,
        reranker_revision=revision_for(recipe.reranker),
        guard=GuardConfig(
            encoder=guard_encoder, revision=revision_for(guard_encoder), layers=recipe.guard.layers
        ),
        recipe=recipe.model_dump(),
    )
    first, second, calibration = recipe.examples()
    own_work = work / digest(recipe.model_dump(exclude={"guard"}), repr([first, second]))[:16]
    training = partial(train_entailment, first, config, recipe, placement, {})
    weights = _trained(training, own_work / "first")
    if second:
        slower = recipe.model_copy(update={"learning_rate": recipe.learning_rate / 2})
        training = partial(train_entailment, second, config, slower, placement, weights)
        weights = _trained(training, own_work / "second")

    attacked, clean = recipe.guard.examples()
    guard_tuning = recipe.guard.model_dump(exclude={"false_alarm_rate"})
    guard_work = work / digest(guard_encoder, guard_tuning, attacked)[:16]
    guarding = partial(guard.train_guard, attacked, config, recipe.guard, placement)
    guard_weights = _trained(guarding, guard_work)

    verifier = TrainedVerifier(config, weights, guard_weights, *placement)
    with Journal(own_work / "calibration.sqlite") as journal:
        cases = with_groundings(calibration, _Journalled(verifier, journal), "Calibrating")
        rows = [row for case in cases for row in heads.rows_for(*case)]
    threshold = guard.threshold(verifier, clean, recipe.guard.false_alarm_rate)
    fitted = {
        "heads": heads.fit_heads(rows),
        "refusal": heads.fit_refusals([*first, *second]),
        "guard": config.guard.model_copy(update={"threshold": threshold}),
    }
    with disk.replacing(out) as folder:
        save_file(weights, folder / WEIGHTS_FILE)
        save_file(guard_weights, folder / GUARD_FILE)
        text = config.model_copy(update=fitted).model_dump_json()
        (folder / CONFIG_FILE).write_text(f"{text}\n", encoding="utf-8")


def _trained(train: Callable[[Path], dict[str, Tensor]], work: Path) -> dict[str, Tensor]:
    """Weights that an earlier run has finished are not trained again."""
    work.mkdir(parents=True, exist_ok=True)
    if not (work / WEIGHTS_FILE).exists():
        weights = train(work / "checkpoint.pt")
        with disk.replacing(work) as folder:
            save_file(weights, folder / WEIGHTS_FILE)
    return load_file(work / WEIGHTS_FILE)


class _Journalled:
    """A verifier whose outputs are kept on disk, so that calibration can go on where it stopped."""

    def __init__(self, verifier: Verifier, journal: Journal) -> None:
        self.config = verifier.config
        self._verifier = verifier
        self._journal = journal

    def instructions(self, text: str, spans: Sequence[tuple[int, int]]) -> list[float]:
        return self._verifier.instructions(text, spans)

    def relevance(self, question: str, texts: Sequence[str]) -> list[float]:
        return self._kept(partial(self._verifier.relevance, question, texts), question, texts)

    def entail(self, pairs: Sequence[Pair]) -> list[Entailment]:
        return [
            Entailment(*row) for row in self._kept(partial(self._verifier.entail, pairs), pairs)
        ]

    def _kept(self, compute: Callable[[], Any], *inputs: object) -> Any:
        key = digest(*inputs)
        if (outputs := self._journal.get(key)) is None:
            self._journal.put(key, outputs := compute())
        return outputs
