"""A training step against TRL's GRPOTrainer: its time, and the process's peak memory (Linux).

    pip install trl
    python benchmarks/rl_step.py [--steps 3] [--questions 4]

Both train the same LoRA on the same prompts, with 12 rollouts a question. Rewards are random, so no
group is skipped. Each side runs in a process of its own. It exits with 1 if a target is missed.
"""

import multiprocessing
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from statistics import fmean
from typing import Annotated, Any

import torch
import typer

from robust_rag.data import sources
from robust_rag.data.record import Record
from robust_rag.engine.load import load_model, pick_device, pick_dtype
from robust_rag.evaluate import prompts, report
from robust_rag.evaluate.processes import Team
from robust_rag.settings import DEFAULT_MODEL
from robust_rag.train.rl.plan import Plan
from robust_rag.train.rl.policy import Policy, lora_config
from robust_rag.train.rl.problems import Problem
from robust_rag.train.rl.step import Stepper

Steps = list[list[Record]]


def ours(name: str, steps: Steps, method: Any) -> list[float]:
    """The time before the first step, and after each."""
    model = load_model(name)
    plan = Plan(method=method, reward="exact-match", questions=len(steps[0]))
    team = Team("auto")
    stepper = Stepper(Policy(model, plan, 0, team), plan, lambda *_: random.random(), 0, team)

    def problem(record: Record) -> Problem:
        turns = (prompts.messages("short", record.question, p) for p in ([], [record.context]))
        return Problem(record.answers, True, *map(model.tokenizer.prompt, turns))

    times = [time.perf_counter()]
    for step, records in enumerate(steps):
        assert stepper(step, list(map(problem, records)))["skipped"] == 0
        times.append(time.perf_counter())
    return times


def theirs(name: str, steps: Steps, checkpointing: bool) -> list[float]:
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    plan, times, device = Plan(method="grpo", reward="exact-match"), [], pick_device("auto")

    class Clock(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            times.append(time.perf_counter())

        on_step_end = on_train_begin

    model = AutoModelForCausalLM.from_pretrained(name, dtype=pick_dtype("auto", device))
    turns = [prompts.messages("short", r.question, [r.context]) for step in steps for r in step]
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            num_generations=plan.rollouts[1],
            per_device_train_batch_size=plan.rollouts[1],
            gradient_accumulation_steps=len(steps[0]),
            max_completion_length=plan.max_tokens,
            max_steps=len(steps),
            learning_rate=plan.learning_rate,
            loss_type="grpo",
            shuffle_dataset=False,
            activation_checkpointing=checkpointing,
            bf16=False,
            use_cpu=device.type == "cpu",
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
        )
        GRPOTrainer(
            model,
            lambda completions, **_: [random.random() for _ in completions],
            config,
            Dataset.from_dict({"prompt": turns}),
            peft_config=lora_config(model, plan),
            callbacks=[Clock()],
        ).train()
    return times


def measured(side: Any, *arguments: Any) -> tuple[float, float]:
    """Seconds a step, and gigabytes."""
    random.seed(0)
    seconds = fmean(after - before for before, after in pairwise(side(*arguments)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return seconds, (torch.cuda.max_memory_allocated() or peak) / 1e9


def main(
    steps: Annotated[int, typer.Option(min=1)] = 3,
    questions: Annotated[int, typer.Option(min=1)] = 4,
    model: str = DEFAULT_MODEL,
    data: str = "nq",
) -> None:
    records = random.Random(0).sample(sources.load(data), steps * questions)
    planned = [records[at::steps] for at in range(steps)]
    sides = {
        "TRL": (theirs, False),
        "TRL, with its default checkpointing": (theirs, True),
        "GRPO": (ours, "grpo"),
        "Knowledgeable-R1": (ours, "knowledgeable-r1"),
    }
    found = {}
    for label, (side, option) in sides.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found[label] = pool.submit(measured, side, model, planned, option).result()
    # Against TRL at its best in each.
    fastest, smallest = map(min, zip(*list(found.values())[:2], strict=True))
    rows = [
        [
            label,
            f"{seconds:.1f}",
            f"{fastest / seconds:.1f}",
            f"{peak:.2f}",
            f"{peak / smallest:.2f}",
        ]
        for label, (seconds, peak) in found.items()
    ]
    print(report.table([["", "Seconds a step", "Times as fast", "Peak GB", "Times TRL's"], *rows]))
    if any(s > fastest / 2 or peak > smallest for s, peak in list(found.values())[2:]):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
