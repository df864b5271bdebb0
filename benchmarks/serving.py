"""A checked answer against the fastest unchecked one, in time and peak memory (Linux).

    pip install ".[langchain,llamaindex,bench]"
    python benchmarks/serving.py OUT [--model NAME] [--llama-server PROGRAM --gguf FILE...]

The peers are `ChatHuggingFace`, `HuggingFaceLLM`, and llama-server on each GGUF file of the model.
Build llama.cpp on the machine, since a packaged build is slower. With `--remote`, the check runs
through `base_url` on the first file, against the same server unchecked.

The sides take turns at each prompt, since a machine's speed drifts. We answer first, and each peer
then writes as many tokens as our reply has without its notices. Every prompt counts.
"""

import multiprocessing
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import compress
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Annotated

import numpy as np
import serving_sides as sides
import typer
from scipy.stats import bootstrap

from robust_rag.settings import DEFAULT_MODEL

_OURS = "RobustLLM"
_PASSAGES_AT_ONCE = 8


class _Host(BaseManager):
    pass


_Host.register("side", sides.start)


@contextmanager
def started(makers: Mapping[str, Callable[[], sides.Side]]) -> Iterator[dict[str, sides.Side]]:
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(closing(stack.enter_context(_Host(ctx=spawn)).side(make)))
            for name, make in makers.items()
        }


def one_by_one(running: Mapping[str, sides.Side], prompts: Sequence[str], most: int) -> None:
    replies: dict[str, list[sides.Reply]] = {name: [] for name in running}
    for prompt in prompts:
        for name, side in running.items():
            tokens = most if name == _OURS else replies[_OURS][-1].tokens
            replies[name].append(side.ask(prompt, tokens))
    describe(replies[_OURS])
    for label, field in (("Whole answer", "seconds"), ("First text", "first_text")):
        compare(label, {name: [getattr(r, field) for r in own] for name, own in replies.items()})
    written = [reply.is_written for reply in replies[_OURS]]
    if sum(written) > 1:
        seconds = {
            name: [r.seconds for r in compress(own, written)] for name, own in replies.items()
        }
        compare(f"Without refusals and quotes (n = {sum(written)})", seconds)


def compare(label: str, seconds: Mapping[str, Sequence[float]]) -> None:
    """The ratio of total times, with a 95% bootstrap interval over the prompts."""
    means = {name: np.mean(own) for name, own in seconds.items()}
    fastest = min(means.keys() - {_OURS}, key=means.__getitem__)
    low, high = bootstrap(
        (seconds[_OURS], seconds[fastest]),
        lambda ours, theirs: sum(ours) / sum(theirs),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    ratio = means[_OURS] / means[fastest]
    print(f"  {label}: {ratio:.2f} ({low:.2f}, {high:.2f}) times {fastest}. {listed(means, 's')}")


def all_at_once(running: Mapping[str, sides.Side], prompts: Sequence[str], most: int) -> None:
    seconds, tokens = {}, [most] * len(prompts)
    for name, side in running.items():
        start = time.perf_counter()
        replies = side.ask_at_once(prompts, tokens)
        seconds[name] = time.perf_counter() - start
        if name == _OURS:
            describe(replies)
            tokens = [reply.tokens for reply in replies]
    fastest = min(seconds.keys() - {_OURS}, key=seconds.__getitem__)
    ratio = seconds[fastest] / seconds[_OURS]
    print(f"  Throughput: {ratio:.2f} times {fastest}. {listed(seconds, 's')}")


def describe(replies: Sequence[sides.Reply]) -> None:
    verdicts = dict(Counter(reply.verdict for reply in replies))
    tokens = np.mean([reply.tokens for reply in replies])
    print(f"  n = {len(replies)}, with {tokens:.0f} tokens in the mean reply: {verdicts}")


def listed(figures: Mapping[str, float], unit: str) -> str:
    return "; ".join(f"{name} {value:.2f} {unit}" for name, value in figures.items())


def main(
    out: Annotated[Path, typer.Argument(help="A folder for the handbook's index.")],
    model: str = DEFAULT_MODEL,
    dtype: Annotated[str, typer.Option(help="Ours. The peers have their fastest.")] = "auto",
    llama_server: Path = Path("llama-server"),
    gguf: list[Path] | None = None,
    remote: bool = False,
    hugging_face: Annotated[bool, typer.Option(help="Its two peers each hold the model.")] = True,
    passages: Annotated[list[int] | None, typer.Option(help="By default 8, 4 and 1.")] = None,
    prompts: Annotated[int, typer.Option(min=2, help="For each count of passages.")] = 20,
    together: Annotated[int, typer.Option(help="Prompts at once.")] = sides.AT_ONCE,
    max_tokens: int = 64,
    split: str = "test",
) -> None:
    from serving_prompts import make_prompts  # the sides' processes must not import torch by this

    from robust_rag.runtime.processor import onednn_has_bfloat16

    counts = passages or [8, 4, 1]
    groups = [(prompts, count) for count in counts] + [(together, _PASSAGES_AT_ONCE)]
    *singly, batch = make_prompts(out, split, groups)
    makers = {file.stem: partial(sides.LlamaServer, llama_server, file) for file in gguf or ()}
    if remote:
        if len(makers) != 1:
            raise typer.BadParameter("--remote takes one --gguf.")
        ours = partial(sides.CheckedOnServer, llama_server, *gguf)
    else:
        ours = partial(sides.Checked, model, dtype=dtype)
    if hugging_face and not remote:
        peers_dtype = "bfloat16" if onednn_has_bfloat16() else "float32"
        for peer in (sides.ChatHuggingFace, sides.HuggingFaceLLM):
            makers[peer.__name__] = partial(peer, model, peers_dtype)
    if not makers:
        raise typer.BadParameter("There is no peer. Name a --gguf.")

    with started({_OURS: ours, **makers}) as running:
        for count, group in zip(counts, singly, strict=True):
            print(f"Passages: {count}")
            one_by_one(running, group, max_tokens)
        if "ChatHuggingFace" in running:
            peaks = {name: running[name].peak_gb() for name in (_OURS, "ChatHuggingFace")}
            ratio = peaks[_OURS] / peaks["ChatHuggingFace"]
            print(f"Peak memory: {ratio:.2f} times ChatHuggingFace. {listed(peaks, 'GB')}")
        if batch:
            print(f"At once, with {_PASSAGES_AT_ONCE} passages each")
            all_at_once(running, batch, max_tokens)


if __name__ == "__main__":
    typer.run(main)
