"""Plots of one data set's results."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from robust_rag.evaluate.estimates import Estimate
from robust_rag.evaluate.measures import Scores, columns
from robust_rag.evaluate.predictions import Outcome
from robust_rag.evaluate.trial import Method
from robust_rag.journal import digest

NAMES = ("methods", "gate", "layer", "size")
_SWEEPS = {  # the plot's name: its axis, and the recipe's fields that move along it
    "layer": ("Edited layer", ("layer",)),
    "size": ("Known training questions, at most", ("max_known", "max_unknown")),
}
_RIGHT = "Right answer in the reply, %"


def figures(
    scores: Scores, outcomes: Sequence[Outcome], methods: Sequence[Method]
) -> Iterator[tuple[str, Figure]]:
    """Each plot that these methods allow, with its name from `NAMES`."""
    yield "methods", _methods(scores)
    gated: dict[str, str] = {}  # one panel for each set of weights
    for method in methods:
        if method.config and method.label in scores.get("gate", {}):
            gated.setdefault(digest(method.config.model_dump()), method.label)
    if gated:
        yield "gate", _gates(outcomes, list(gated.values()))
    for name, (axis, fields) in _SWEEPS.items():
        if series := _series(methods, fields):
            yield name, _sweep(scores, series, axis)


def _methods(scores: Scores) -> Figure:
    labels, scenarios = list(scores["right"]), list(scores["right"]["plain"])
    figure, panels = _panels(len(scenarios), 1.7, 1.3 + 0.28 * len(labels))
    for panel, scenario in zip(panels, scenarios, strict=True):
        for name, shift, legend in (
            ("right", -0.15, "In the reply"),
            ("committed", 0.15, "Committed"),
        ):
            values, errors = _percent([scores[name][label][scenario] for label in labels])
            panel.errorbar(
                values, np.arange(len(labels)) + shift, xerr=errors, fmt=".", label=legend
            )
        panel.axvline(100 * scores["right"]["plain"][scenario].value, color="0.7", zorder=0)
        panel.set(xlim=(-3, 103), ylim=(len(labels) - 0.5, -0.5))
        panel.set_title(_stacked(scenario.heading), fontsize=9)
    panels[0].set_yticks(range(len(labels)), labels, parse_math=False)
    figure.supxlabel("Right answer, %, with 95% intervals; the grey line is plain RAG", fontsize=10)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def _gates(outcomes: Sequence[Outcome], labels: Sequence[str]) -> Figure:
    by_scenario, jitter = columns(outcomes), np.random.default_rng(0)
    figure, panels = _panels(len(labels), 3.0, 1.2 + 0.4 * len(by_scenario))
    for panel, label in zip(panels, labels, strict=True):
        for place, (scenario, column) in enumerate(by_scenario.items()):
            if gates := [g for o in column if (g := o.predictions[label].gate) is not None]:
                colour = "tab:blue" if scenario.true_context else "tab:orange"
                heights = place + jitter.uniform(-0.3, 0.3, len(gates))
                panel.scatter(gates, heights, s=6, alpha=0.5, color=colour, linewidths=0)
                panel.plot(np.mean(gates), place, "k|", markersize=18)
        panel.axvline(0.5, color="0.7", zorder=0)
        panel.set(xlim=(-0.03, 1.03), ylim=(len(by_scenario) - 0.5, -0.5))
        panel.set_title(label, fontsize=9, parse_math=False)
    panels[0].set_yticks(range(len(by_scenario)), [s.heading for s in by_scenario])
    figure.supxlabel("Gate value and its mean; true context in blue", fontsize=10)
    return figure


def _series(methods: Sequence[Method], fields: Sequence[str]) -> list[list[tuple[Any, Method]]]:
    """Runs of one method whose recipes differ in these fields alone, ordered by the first."""
    groups: dict[str, dict[Any, Method]] = {}
    for method in methods:
        if method.config:
            recipe = method.config.recipe | method.config.model_dump(include={"layer"})
            rest = {name: value for name, value in recipe.items() if name not in fields}
            groups.setdefault(digest(method.name, rest), {})[recipe.get(fields[0])] = method
    return [sorted(group.items()) for group in groups.values() if len(group) > 1]


def _sweep(scores: Scores, series: list[list[tuple[Any, Method]]], axis: str) -> Figure:
    rows = scores["right"]
    figure, panels = _panels(len(rows["plain"]), 2.0, 3.0)
    for panel, (scenario, plain) in zip(panels, rows["plain"].items(), strict=True):
        for points in series:
            values, errors = _percent([rows[method.label][scenario] for _, method in points])
            places = [place for place, _ in points]
            panel.errorbar(places, values, errors, fmt=".-", capsize=2, label=points[0][1].name)
            panel.set_xticks(places)
        panel.axhline(100 * plain.value, color="0.6", linestyle="--", label="plain", zorder=0)
        panel.set_title(_stacked(scenario.heading), fontsize=9)
    panels[0].set(ylim=(-3, 103), ylabel=_RIGHT)
    figure.supxlabel(axis, fontsize=10)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=4)
    return figure


def _panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((2 + width * count, height), layout="constrained")
    return figure, list(figure.subplots(1, count, sharey=True, squeeze=False)[0])


def _percent(cells: Sequence[Estimate]) -> tuple[Any, Any]:
    """Values, and the lengths of their error bars."""
    values, lows, highs = 100 * np.array([(c.value, c.low, c.high) for c in cells]).T
    return values, np.array([values - lows, highs - values])


def _stacked(heading: str) -> str:
    return heading.replace(" + ", " +\n").replace("y, ", "y,\n")
