"""One pass over tokenized examples, with LoRA on an encoder's upper layers."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor

from robust_rag.encoders.base import CrossEncoder, Row, by_length
from robust_rag.progress import track
from robust_rag.runtime import packed
from robust_rag.train.checkpoint import Checkpoint
from robust_rag.train.schedule import batches, rate_share
from robust_rag.train.verifier.recipe import Tuning

_STEPS_PER_CHECKPOINT = 50
_PROJECTIONS = ["query", "key", "value", "query_proj", "key_proj", "value_proj", "dense"]

Loss = Callable[[Tensor, list[int]], Tensor]
"""From a batch's logits and the indexes of its rows, the sum of their losses."""


def tune(
    encoder: CrossEncoder,
    rows: Sequence[Row],
    loss_of: Loss,
    tuning: Tuning,
    checkpoint_file: Path,
    start: dict[str, Tensor] | None = None,
) -> dict[str, Tensor]:
    """The LoRA weights and the classifier. `start` is what an earlier pass returned."""
    torch.manual_seed(tuning.seed)
    model = encoder.model
    _add_lora(encoder, tuning)
    named = ((name.replace(".default", ""), own) for name, own in model.named_parameters())
    trained = {name: own for name, own in named if own.requires_grad}
    for name, weight in (start or {}).items():
        trained[name].data.copy_(weight)
    optimizer = torch.optim.AdamW(trained.values(), weight_decay=0.0)
    checkpoint = Checkpoint(checkpoint_file, model, optimizer)
    losses = checkpoint.restore()

    order = random.Random(tuning.seed).sample(range(len(rows)), len(rows))
    lengths = [len(rows[index]["input_ids"]) for index in order]
    like_lengths = [[order[at] for at in batch] for batch in by_length(lengths)]
    size = tuning.batches_per_step
    steps = batches(like_lengths, size=size, epochs=1, max_steps=None, seed=tuning.seed)
    examples_per_step = len(rows) / len(steps)
    in_bfloat16 = model.dtype == torch.bfloat16

    for step in track(steps[len(losses) :], "Training", len(steps), len(losses)):
        optimizer.param_groups[0]["lr"] = tuning.learning_rate * rate_share(len(losses), len(steps))
        total = 0.0
        for batch in step:
            with torch.autocast(model.device.type, torch.bfloat16, enabled=in_bfloat16):
                logits = encoder.forward([rows[index] for index in batch])
            loss = loss_of(logits, batch) / examples_per_step
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(total)
        if len(losses) % _STEPS_PER_CHECKPOINT == 0 or len(losses) == len(steps):
            checkpoint.save(losses)
    return {name: own.detach().cpu().half() for name, own in trained.items()}


def _add_lora(encoder: CrossEncoder, tuning: Tuning) -> None:
    model = encoder.model
    layers = model.base_model.encoder.layer
    packed.shrink(layers[: tuning.frozen_layers])
    config = LoraConfig(
        r=tuning.rank,
        lora_alpha=tuning.rank,  # so that a layer's change is B A, with no factor
        target_modules=_PROJECTIONS,
        layers_to_transform=list(range(tuning.frozen_layers, len(layers))),
        layers_pattern="layer",
    )
    inject_adapter_in_model(config, model)
    model.classifier.requires_grad_(True)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
