"""The main table of `rl.sh`: exact match by method, over its seeds, and K-R1's margin over GRPO.

    python benchmarks/rl_report.py OUT

An interval is over questions, each scored by its mean over the seeds. It does not cover the seed.
"""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import typer

from robust_rag.evaluate import estimates, outputs, report
from robust_rag.evaluate.measures import MEASURES, Measure
from robust_rag.evaluate.predictions import Outcome

_GROUPS = {
    "Knowledgeable-R1": ["r1-0", "r1-1", "r1-2"],
    "GRPO with RAG": ["grpo-0", "grpo-1", "grpo-2"],
    "No RPK": ["no-rpk"],
    "β fixed at 1": ["fixed-beta"],
    "No global advantage": ["no-global"],
    "1% false contexts": ["one-percent"],
}


def column(outcomes: list[Outcome], measure: Measure) -> dict[str, str]:
    def hits(label: str) -> list[float]:
        return [measure.of(outcome, label) for outcome in outcomes]

    def gain(ours: list[float], theirs: list[float]) -> str:
        changes = [a - b for a, b in zip(ours, theirs, strict=True)]
        return report.cell(estimates.mean(changes), "+.0f", 100)

    plain, means = hits("plain"), {}
    cells = {"n": str(len(outcomes)), "Untuned": report.cell(estimates.share(plain), ".0f", 100)}
    for group, names in _GROUPS.items():
        seeds = [hits(f"rl ({name})") for name in names]
        means[group] = list(map(fmean, zip(*seeds, strict=True)))
        cells[group] = gain(means[group], plain)
        if len(seeds) > 1:
            each = (f"{100 * (fmean(seed) - fmean(plain)):+.0f}" for seed in seeds)
            cells[f"{group}, by seed"] = ", ".join(each)
    margin = gain(means["Knowledgeable-R1"], means["GRPO with RAG"])
    return cells | {"Knowledgeable-R1 over GRPO": margin}


def main(out: Path) -> None:
    found = defaultdict(list)
    for data in ("nq", "sciq"):
        for outcome in outputs.read(out / data):
            for name in (data, "both"):
                found[outcome.case.scenario, name].append(outcome)
    for measure in (MEASURES["exact"], MEASURES["right"]):
        columns = {", ".join(key): column(found[key], measure) for key in sorted(found)}
        labels = next(iter(columns.values()))
        rows = [[row, *(own[row] for own in columns.values())] for row in labels]
        print(f"{measure.heading}\n\n{report.table([['', *columns], *rows])}\n")


if __name__ == "__main__":
    typer.run(main)
