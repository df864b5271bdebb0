"""A run's figures by step: to accelerate's trackers, and as a file and a plot."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers
from matplotlib.figure import Figure

from robust_rag import disk
from robust_rag.errors import DataError
from robust_rag.train.recipe import Recipe
from robust_rag.train.rl.step import Figures

LOG_FILE, PLOT_FILE = "rl-steps.jsonl", "rl-steps.png"
_PANELS = {"reward": "Reward", "beta": "β", "length": "Tokens in a reply"}


def require_trackers(names: Sequence[str]) -> None:
    """accelerate would drop a missing one in silence."""
    available = [str(tracker) for tracker in get_available_trackers()]
    if missing := [name for name in names if name not in available]:
        raise DataError(
            f"rl.trackers names {missing[0]!r}, which is not installed or not one of accelerate's. "
            f"Installed here: {', '.join(available) or 'none'}."
        )


@contextmanager
def trackers(recipe: Recipe, out: Path, *, cpu: bool) -> Iterator[list[Any]]:
    """Open in the first process alone, and idle in the others."""
    opened = []
    if recipe.rl.trackers:
        accelerator = Accelerator(cpu=cpu, log_with=[*recipe.rl.trackers], project_dir=out / "logs")
        settings = recipe.rl.model_dump(mode="json") | {"model": recipe.model, "seed": recipe.seed}
        accelerator.init_trackers("robust-rag", {name: str(v) for name, v in settings.items()})
        opened = accelerator.trackers
    try:
        yield opened
    finally:
        for tracker in opened:
            tracker.finish()


def write(history: Sequence[Figures], out: Path) -> None:
    lines = (json.dumps({"step": step} | figures) for step, figures in enumerate(history, 1))
    figure = Figure((11, 3.4), layout="constrained")
    names = sorted({name for figures in history for name in figures})
    window = max(len(history) // 10, 1)
    for panel, (kind, title) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for name in (name for name in names if name.partition("/")[0] == kind):
            steps, values = zip(
                *((at, f[name]) for at, f in enumerate(history, 1) if name in f), strict=True
            )
            means = [np.mean(values[max(at - window, 0) : at]) for at in range(1, len(values) + 1)]
            panel.plot(steps, means, label=name.partition("/")[2].replace("_", " ") or title)
        panel.set(title=title, xlabel=f"Step; means of the last {window}", ylim=(0, None))
        if len(panel.lines) > 1:
            panel.legend(fontsize=8)
    with disk.replacing(out) as new:
        (new / LOG_FILE).write_text("\n".join(lines) + "\n", encoding="utf-8")
        figure.savefig(new / PLOT_FILE, dpi=110)
