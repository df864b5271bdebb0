"""A checked answer against the frameworks' unchecked local classes: time and peak memory (Linux).

    pip install ".[langchain,llamaindex,bench]"
    python benchmarks/serving.py --plot serving.png

Each class runs in a process of its own, on the same distinct prompts of four passages from Natural
Questions. Of five prompts, three hold the true passage, one a false one, and one neither. Decoding
is greedy, so the replies are the same unless the check replaces one, and latencies are compared
only where they are. It exits with 1 if a target is missed.
"""

import multiprocessing
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Annotated

import typer
from serving_sides import Figures, chat_hugging_face, hugging_face_llm, measure, ours

PEERS = {"ChatHuggingFace": chat_hugging_face, "HuggingFaceLLM": hugging_face_llm}
_BATCH = 16
_Row = tuple[str, str, float, float]
"""What is measured, against what, the ratio, and its target; below 0, the least allowed."""


def make_prompts(count: int, passages: int = 4, seed: int = 0) -> list[str]:
    from robust_rag.data import sources
    from robust_rag.data.selection import usable
    from robust_rag.data.swaps import falsify
    from robust_rag.prompts import read
    from robust_rag.request import Request

    rng = random.Random(seed)
    records = [r for r in sources.load("nq") if usable(r) and r.split == "test"]
    answers = [record.answers[0] for record in records]
    rng.shuffle(records)
    others = iter(dict.fromkeys(record.context for record in reversed(records)))
    prompts = []
    for record in records:
        if (place := len(prompts)) == count:
            break
        own = record.context
        if place % 5 == 3:
            own = next((lie.false_context for lie in falsify(record, answers, rng)), None) or own
        texts = [next(others) if place % 5 == 4 else own, *islice(others, passages - 1)]
        context = "\n\n".join(" ".join(text.split()) for text in rng.sample(texts, passages))
        prompt = f"Context:\n{context}\n\nQuestion: {record.question}"
        prompts += [] if read(Request(prompt)).unchecked else [prompt]
    return prompts


def apart(function: Callable[..., object], *arguments: object) -> object:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def usual_dtype() -> str:
    from robust_rag.runtime.pretrained import pick_device, pick_dtype

    return str(pick_dtype("auto", pick_device("auto"))).removeprefix("torch.")


def compared(own: Figures, peer: Figures, name: str) -> Iterator[_Row]:
    pairs = list(zip(own.replies, peer.replies, strict=True))
    alike = [(a, b) for a, b in pairs if a.text.strip().startswith(b.text.strip())]
    print(f"{name}: the reply is the same in {len(alike)} of {len(pairs)} prompts.")
    for label, field, target in (("Latency", "seconds", 1.0), ("First token", "first_token", 1.5)):
        mine, theirs = (
            [getattr(reply, field) for reply in side] for side in zip(*alike, strict=True)
        )
        ratios = sorted(a / b for a, b in zip(mine, theirs, strict=True))
        print(
            f"  {label}: {median(mine):.2f} s against {median(theirs):.2f}; "
            f"prompt by prompt, {ratios[0]:.2f} to {ratios[-1]:.2f} times."
        )
        yield f"{label}, median", name, median(mine) / median(theirs), target
    assert own.batch_seconds and peer.batch_seconds
    print(f"  {_BATCH} at once: {own.batch_seconds:.1f} s against {peer.batch_seconds:.1f}.")
    print(f"  Peak memory: {own.peak_gb:.2f} GB against {peer.peak_gb:.2f}.")
    yield f"Throughput, {_BATCH} at once", name, peer.batch_seconds / own.batch_seconds, -2.0
    yield "Peak memory", name, own.peak_gb / peer.peak_gb, 1.2


def plot(rows: Sequence[_Row], found: dict[str, Figures], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    times, ratios = figure.subplots(1, 2)
    for place, figures in enumerate(found.values()):
        for field, shift, colour in (("first_token", -0.12, "C0"), ("seconds", 0.12, "C1")):
            values = [getattr(reply, field) for reply in figures.replies]
            times.plot(values, [place + shift] * len(values), ".", color=colour)
    times.set(yticks=range(len(found)), yticklabels=list(found), xlabel="Seconds", xlim=0)
    times.legend(["First token", "Whole reply"], loc="lower right")
    shown = [row for row in rows if row[1] in PEERS]
    labels = [f"{what}: {peer}" for what, peer, _, _ in shown]
    ratios.barh(labels, [row[2] for row in shown], color="C7")
    ratios.plot([abs(row[3]) for row in shown], labels, "k|", markersize=14, label="Target")
    ratios.set(xlabel="RobustLLM over the peer")
    ratios.legend()
    figure.savefig(path, dpi=110)


def main(
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    prompts: Annotated[int, typer.Option(min=5)] = 30,
    max_tokens: int = 64,
    defaults: Annotated[int, typer.Option(help="Prompts with each side's own defaults.")] = 5,
    long: Annotated[int, typer.Option(help="Prompts of 40 passages.")] = 2,
    plot_to: Annotated[Path | None, typer.Option("--plot")] = None,
) -> None:
    dtype, texts = apart(usual_dtype), apart(make_prompts, prompts + 2 * _BATCH)
    # The batch's prompts hold the true passage, since a refusal would save us its reply.
    singly = texts[:prompts]
    together = [text for at, text in enumerate(texts) if at >= prompts and at % 5 < 3][:_BATCH]
    sides = {"RobustLLM": ours, **PEERS}
    alike = model, dtype, max_tokens
    found = measure(sides, alike, singly, together)
    own = found["RobustLLM"]
    print(f"In {dtype}. Verdicts: {dict(Counter(own.verdicts[:prompts]))};", end=" ")
    print(f"in the batch, {dict(Counter(own.verdicts[prompts:]))}.")
    rows = [row for name in PEERS for row in compared(own, found[name], name)]

    def latency(figures: Figures) -> float:
        return median(reply.seconds for reply in figures.replies)

    if long:
        [few], [more] = (
            measure({"": ours}, alike, apart(make_prompts, long, n)).values() for n in (4, 40)
        )
        print(f"Verdicts with 4 passages, {few.verdicts}; with 40, {more.verdicts}.")
        used = [figures.working_gb - figures.loaded_gb for figures in (more, few)]
        rows.append(("Time, 40 passages", "4", latency(more) / latency(few), 12))
        rows.append(("Memory above the loaded model, 40 passages", "4", used[0] / used[1], 12))
    if defaults:
        usual = measure(sides, (model, None, None), singly[:defaults])
        for name in PEERS:
            mine, theirs = usual["RobustLLM"], usual[name]
            slower, larger = latency(mine) / latency(theirs), mine.peak_gb / theirs.peak_gb
            print(f"Own defaults, against {name}: latency {slower:.2f}, memory {larger:.2f}.")

    missed = [ratio > target if target > 0 else ratio < -target for *_, ratio, target in rows]
    for (what, peer, ratio, target), miss in zip(rows, missed, strict=True):
        aim = f"{'at most' if target > 0 else 'at least'} {abs(target):g}"
        print(f"{what}, against {peer}: {ratio:.2f} ({aim}{', missed' * miss})")
    if plot_to:
        plot(rows, found, plot_to)
    raise typer.Exit(any(missed))


if __name__ == "__main__":
    typer.run(main)
