"""Grft's training against pyreft's LoReFT in a plain loop, on the same samples, layer and rank.

    pip install --no-deps pyreft pyvene
    python benchmarks/grft_training.py [--samples 20]

Our time includes drafting an answer to each sample, storing its states, and fitting the gate.
Neither side's includes loading the model. It exits with 1 if the target is missed.
"""

import tempfile
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pyreft
import torch
import typer
from torch.nn.utils.rnn import pad_sequence

from robust_rag.data import sources
from robust_rag.data.cases import CaseBuilder
from robust_rag.data.selection import Selection, in_order, usable
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.load import load_model
from robust_rag.generators.local import LocalGenerator
from robust_rag.grft.gate import inputs_of
from robust_rag.retrieval.dense import Encoder
from robust_rag.settings import DEFAULT_MODEL
from robust_rag.train import calibration
from robust_rag.train.edit import train_edit
from robust_rag.train.recipe import Recipe
from robust_rag.train.samples import Sample, make_samples, read_samples
from robust_rag.train.schedule import batches

_TARGET = 5


def ours(model: LanguageModel, samples: Sequence[Sample], recipe: Recipe, layer: int) -> int:
    """Returns the number of steps."""
    with tempfile.TemporaryDirectory() as name:
        stored = read_samples(LocalGenerator(model), samples, layer, recipe.positions, Path(name))
        features = torch.stack([item.tensor("features") for item in stored])
        gate = calibration.fit_gate(features, stored, inputs_of(["draft-states", "draft"]))
        # With no gate, no sample is left out, as one that a gate shuts out would be.
        every = recipe.model_copy(update={"gate": "none"})
        return len(train_edit(model.network, stored, gate, every, layer, Path(name, "steps.pt"))[1])


def theirs(model: LanguageModel, samples: Sequence[Sample], recipe: Recipe, layer: int) -> int:
    base, tokenizer = model.model, model.tokenizer
    edit = pyreft.LoreftIntervention(
        embed_dim=model.network.width, low_rank_dimension=recipe.rank, dtype=base.dtype
    )
    site = {"layer": layer, "component": "block_output", "intervention": edit}
    reft = pyreft.get_reft_model(base, pyreft.ReftConfig(representations=site))
    reft.set_device(base.device)
    optimizer = torch.optim.Adam([p for p in edit.parameters() if p.requires_grad], 4e-3)
    prompts = [tokenizer.prompt(sample.messages) for sample in samples]
    targets = [[*tokenizer.encode(sample.target or ""), model.end_tokens[0]] for sample in samples]

    def padded(rows: list[list[int]], value: int) -> torch.Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), True, value).to(base.device)

    steps = batches(
        list(range(len(samples))),
        size=recipe.batch_size,
        epochs=recipe.epochs,
        max_steps=None,
        seed=0,
    )
    for batch in steps:
        tokens = [prompts[i] + targets[i] for i in batch]
        places = [list(range(len(prompts[i])))[-recipe.positions :] for i in batch]
        _, output = reft(
            {
                "input_ids": padded(tokens, 0),
                "attention_mask": padded([[1] * len(row) for row in tokens], 0),
            },
            unit_locations={"sources->base": (None, [places])},
            labels=padded([[-100] * len(prompts[i]) + targets[i] for i in batch], -100),
        )
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return len(steps)


def main(samples: int = 20, model: str = DEFAULT_MODEL, data: str = "starter") -> None:
    recipe, loaded = Recipe(epochs=10), load_model(model)
    layer = (loaded.network.depth - 1) * 3 // 5
    pool = list(filter(usable, in_order(sources.load(data), ["train"])))
    builder = CaseBuilder(pool, Encoder(recipe.embedder), 0)
    chosen = list(islice(make_samples(Selection(pool, [], pool), builder, 1, 0), samples))
    seconds = {}
    for side, name in ((ours, "Grft"), (theirs, "pyreft")):
        started = time.perf_counter()
        steps = side(loaded, chosen, recipe, layer)
        seconds[name] = time.perf_counter() - started
        print(f"{name}: {steps} steps on {len(chosen)} samples in {seconds[name]:.0f} s")
    ratio = seconds["pyreft"] / seconds["Grft"]
    print(f"{ratio:.1f} times as fast (at least {_TARGET})")
    raise typer.Exit(ratio < _TARGET)


if __name__ == "__main__":
    typer.run(main)
