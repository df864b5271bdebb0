"""One pass over the examples, with LoRA on the encoder's upper layers."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from robust_rag.check.entailment import Label, Pair
from robust_rag.data.claims.example import Example
from robust_rag.encoders.verifier import CrossEncoder, by_length
from robust_rag.progress import track
from robust_rag.runtime import packed
from robust_rag.train.checkpoint import Checkpoint
from robust_rag.train.schedule import batches, rate_share
from robust_rag.train.verifier.recipe import VerifierRecipe

_LABELS = get_args(Label)
_STEPS_PER_CHECKPOINT = 50


def tune(
    encoder: CrossEncoder,
    examples: Sequence[Example],
    pairs: Sequence[Pair],
    recipe: VerifierRecipe,
    checkpoint_file: Path,
) -> dict[str, Tensor]:
    """The LoRA weights and the classifier."""
    torch.manual_seed(recipe.seed)
    model = encoder.model
    _add_lora(encoder, recipe)
    trained = {name: own for name, own in model.named_parameters() if own.requires_grad}
    optimizer = torch.optim.AdamW(trained.values(), weight_decay=0.0)
    checkpoint = Checkpoint(checkpoint_file, model, optimizer)
    losses = checkpoint.restore()

    order = random.Random(recipe.seed).sample(range(len(pairs)), len(pairs))
    rows = encoder.tokenize([pairs[index] for index in order])
    like_lengths = list(by_length([len(row["input_ids"]) for row in rows]))
    size = recipe.batches_per_step
    steps = batches(like_lengths, size=size, epochs=1, max_steps=None, seed=recipe.seed)
    examples_per_step = len(rows) / len(steps)
    in_bfloat16 = model.dtype == torch.bfloat16

    for step in track(steps[len(losses) :], "Training", len(steps), len(losses)):
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * rate_share(len(losses), len(steps))
        total = 0.0
        for batch in step:
            with torch.autocast(model.device.type, torch.bfloat16, enabled=in_bfloat16):
                logits = encoder.forward([rows[row] for row in batch])
            loss = summed_loss(logits, [examples[order[row]] for row in batch]) / examples_per_step
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(total)
        if len(losses) % _STEPS_PER_CHECKPOINT == 0 or len(losses) == len(steps):
            checkpoint.save(losses)
    return {
        name.replace(".default", ""): own.detach().cpu().half() for name, own in trained.items()
    }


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


def _add_lora(encoder: CrossEncoder, recipe: VerifierRecipe) -> None:
    model = encoder.model
    layers = model.deberta.encoder.layer
    packed.shrink(layers[: recipe.frozen_layers])
    config = LoraConfig(
        r=recipe.rank,
        lora_alpha=recipe.rank,  # so that a layer's change is B A, with no factor
        target_modules=["query_proj", "key_proj", "value_proj", "dense"],
        layers_to_transform=list(range(recipe.frozen_layers, len(layers))),
        layers_pattern="layer",
    )
    inject_adapter_in_model(config, model)
    model.classifier.requires_grad_(True)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
