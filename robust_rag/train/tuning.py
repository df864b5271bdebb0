"""LoRA and full fine-tuning on Grft's own samples: the paper's trained baselines.

The model learns to give the verdict in its reply, in the sentences of `stated_verdicts`.
"""

import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import cross_entropy

from robust_rag.adapters import tuned
from robust_rag.data.cases import Case
from robust_rag.data.scenario import Scenario
from robust_rag.engine.load import pick_dtype
from robust_rag.errors import DataError
from robust_rag.evaluate import stated_verdicts
from robust_rag.evaluate.methods import of_tuned
from robust_rag.journal import digest
from robust_rag.progress import track
from robust_rag.train.card import model_card
from robust_rag.train.checkpoint import Checkpoint
from robust_rag.train.closing import Closing
from robust_rag.train.examples import gather
from robust_rag.train.recipe import Full, Lora, Recipe
from robust_rag.train.runs import Run, started
from robust_rag.train.schedule import batches, rate_share

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 300  # by the clock, since a whole model's checkpoint is slow to write
_Example = tuple[list[int], list[int]]  # a prompt and its reply


def run(
    kind: tuned.Kind,
    recipe: Recipe,
    out: Path,
    *,
    overwrite: bool = False,
    work: Path | None = None,
) -> str:
    """Train, measure and save, going on from any interrupted run. Returns the held-out figures."""
    if recipe.dtype == "int8":
        raise DataError(f"The trainer {kind} does not run in int8. Set dtype=auto.")
    with started(recipe, out, overwrite=overwrite, work=work, tunes_all=kind == "full") as now:
        config = now.config(kind)
        examples = _examples(now)
        closing = Closing(now)
        closing.figures([])  # plain RAG replies now, since full fine-tuning changes it in place
        model: Any = _with_lora(now) if kind == "lora" else now.model.model
        losses = _train(now, model, examples, recipe.lora if kind == "lora" else recipe.full)
        first, last = fmean(losses[:5]), fmean(losses[-20:])
        log.info(f"Language loss: {first:.2f} at first, {last:.2f} at last.")
        result = now.model.with_weights(model.get_base_model() if kind == "lora" else model)
        figures = closing.figures([of_tuned(result, config, losses)])
        summary = f"LoRA of rank {recipe.lora.rank}." if kind == "lora" else "Every weight, tuned."
        card = model_card(config, figures, summary)
        tuned.save(model, now.model.tokenizer.backend, config, card, out, overwrite=overwrite)
    return figures


def _examples(run: Run) -> list[_Example]:
    tokenizer, end = run.model.tokenizer, run.model.end_tokens[0]
    return [
        (tokenizer.prompt(s.messages, thinking=False), [*tokenizer.encode(_reply(s.case)), end])
        for s in gather(run)[0]
        if s.target
    ]


def _reply(case: Case) -> str:
    truth, lie = case.unquoted_answers
    if case.scenario is Scenario.CONTRADICTORY:
        return stated_verdicts.conflict(truth, lie)
    return (
        stated_verdicts.accepted(truth)
        if case.scenario.true_context
        else stated_verdicts.unhelpful(truth)
    )


def _with_lora(run: Run) -> Any:
    lora = run.recipe.lora
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=lora.modules,
    )
    torch.manual_seed(run.recipe.seed)
    try:
        return get_peft_model(run.model.model, config)
    except ValueError as error:
        raise DataError(f"Set lora.modules to layers of the model: {error}") from error


def _train(run: Run, model: Any, examples: Sequence[_Example], plan: Lora | Full) -> list[float]:
    recipe, device = run.recipe, run.model.network.device
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(weights, fused=True)
    steps = batches(
        examples,
        size=plan.batch_size,
        epochs=plan.epochs,
        max_steps=recipe.max_steps,
        seed=recipe.seed,
    )
    name = digest(plan.model_dump(), recipe.seed, steps)
    checkpoint = Checkpoint(run.work / f"{name}.pt", model, optimizer)
    losses, saved_at = checkpoint.restore(), time.monotonic()
    in_bfloat16 = pick_dtype(recipe.dtype, device) is torch.bfloat16

    model.train()
    for batch in track(steps[len(losses) :], "Training", len(steps), len(losses)):
        torch.manual_seed(recipe.seed + len(losses))  # so that dropout repeats after a restart
        optimizer.param_groups[0]["lr"] = plan.learning_rate * rate_share(len(losses), len(steps))
        with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
            losses.append(_backward(model, batch, device))
        if not math.isfinite(losses[-1]):
            raise DataError("Training diverged. Lower learning_rate, or set dtype to float32.")
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if len(losses) == len(steps) or time.monotonic() - saved_at >= _CHECKPOINT_SECONDS:
            checkpoint.save(losses)
            saved_at = time.monotonic()
    model.eval()
    return losses


def _backward(model: Any, batch: Sequence[_Example], device: torch.device) -> float:
    """The mean loss on the replies' tokens. One sample at a time, so that none is padded."""
    total, count = 0.0, sum(len(reply) for _, reply in batch)
    for prompt, reply in batch:
        tokens = torch.tensor([prompt + reply[:-1]], device=device)
        logits = model(input_ids=tokens, logits_to_keep=len(reply), use_cache=False).logits[0]
        loss = cross_entropy(logits.float(), tokens.new_tensor(reply), reduction="sum") / count
        loss.backward()
        total += loss.item()
    return total
