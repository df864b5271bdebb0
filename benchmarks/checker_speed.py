"""`Checker`'s throughput on RAGTruth's replies, against a detector that reads each in one pass.

    python benchmarks/checker_speed.py [--replies 48]

The peer is a ModernBERT-base with random weights, over the passages, the question and the reply.
That is the size of LettuceDetect's base model. The sides take turns at each batch.
"""

import time
from collections.abc import Callable, Sequence

import torch
import typer
from transformers import AutoTokenizer, ModernBertConfig, ModernBertForTokenClassification
from verifier import Case, sample

from robust_rag import Checker
from robust_rag.data.claims.files import rows
from robust_rag.data.claims.replies import ragtruth_passages
from robust_rag.runtime.pretrained import pick_dtype
from robust_rag.train.recipe import DEFAULT_READER

_BATCH = 8


def one_pass() -> Callable[[Sequence[Case]], None]:
    dtype = pick_dtype("auto", torch.device("cpu"))
    model = ModernBertForTokenClassification(ModernBertConfig()).to(dtype).eval()
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_READER)  # its vocabulary is of the same size

    @torch.inference_mode()
    def read(cases: Sequence[Case]) -> None:
        for question, passages, reply in cases:  # on a CPU, a padded batch is slower
            text = "\n".join([question, *passages, reply])
            model(tokenizer(text, return_tensors="pt", verbose=False).input_ids)

    return read


def main(replies: int = 48) -> None:
    cases = [
        (row["context"]["question"], ragtruth_passages(row["context"]["passages"]), row["output"])
        for row in sample(rows("ragtruth-test"), replies + 1)
    ]
    sides = {"Checker": Checker(device="cpu").check_batch, "ModernBERT": one_pass()}
    seconds = dict.fromkeys(sides, 0.0)
    for check in sides.values():
        check(cases[:1])  # a warm-up
    for start in range(1, len(cases), _BATCH):
        for name, check in sides.items():
            started = time.perf_counter()
            check(cases[start : start + _BATCH])
            seconds[name] += time.perf_counter() - started
    each = ", ".join(f"{name} {total / replies:.2f} s" for name, total in seconds.items())
    ratio = seconds["ModernBERT"] / seconds["Checker"]
    print(f"Checker has {ratio:.2f} times the throughput (n = {replies}). A reply takes: {each}.")


if __name__ == "__main__":
    typer.run(main)
