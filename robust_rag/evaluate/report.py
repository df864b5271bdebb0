"""Estimates as Markdown tables."""

import re
from collections.abc import Mapping, Sequence

from robust_rag.evaluate.estimates import Estimate
from robust_rag.evaluate.measures import MEASURES, Scores

# An underscore between two letters or digits is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")


def escaped(name: str) -> str:
    """On one line, and with nothing that Markdown or HTML would act on."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(name.splitlines()))


def score_tables(scores: Scores, level: int) -> str:
    """One table a measure, under headings of the given level."""
    if not scores:
        return "No question was left for a test."
    sizes = {scenario: cell.n for scenario, cell in scores["right"]["plain"].items()}
    parts = []
    for name, rows in scores.items():
        shown = [s for s in sizes if any(s in row for row in rows.values())]
        form, scale = MEASURES[name].form, MEASURES[name].scale
        cells = [[m, *(cell(row.get(s), form, scale) for s in shown)] for m, row in rows.items()]
        head = [["", *(s.heading for s in shown)], ["n", *(str(sizes[s]) for s in shown)]]
        parts.append(f"{'#' * level} {MEASURES[name].heading}\n\n{table([*head, *cells])}")
    return "\n\n".join(parts)


def split_table(split: Mapping[str, Mapping[str, Estimate]]) -> str:
    head = [["", *split["plain"]], ["n", *(str(own.n) for own in split["plain"].values())]]
    rows = [[m, *(cell(own, ".0f", 100) for own in row.values())] for m, row in split.items()]
    return table([*head, *rows])


def cost_table(costs: Mapping[str, Mapping[str, Estimate]], parameters: Mapping[str, int]) -> str:
    forms = {"seconds": ".1f", "times_plain": ".2f", "tokens": ".0f"}
    rows = [["", "Trained parameters", "Seconds", "Times plain RAG", "Tokens", "n"]]
    for method, count in parameters.items():
        own = costs.get(method, {})
        cells = [cell(own.get(name), form) for name, form in forms.items()]
        rows.append([method, f"{count:,}", *cells, str(own["seconds"].n) if own else ""])
    return table([row if costs else row[:2] for row in rows])


def confidence_table(assessed: Mapping[str, Mapping[str, Estimate]]) -> str:
    rows = [["", "Calibration error", "AUROC", "n"]]
    for method, own in assessed.items():
        error = own["calibration_error"]
        rows.append([method, cell(error, ".3f"), cell(own.get("auroc"), ".2f"), str(error.n)])
    return table(rows)


def closeness_table(cosines: Mapping[str, Estimate]) -> str:
    rows = [[name, cell(estimate, ".2f"), str(estimate.n)] for name, estimate in cosines.items()]
    return table([["Passage", "Cosine with the question", "n"], *rows])


def cell(estimate: Estimate | None, form: str, scale: float = 1) -> str:
    if estimate is None:
        return ""
    numbers = (estimate.value, estimate.low, estimate.high)
    value, *ends = (format(scale * x, form) for x in numbers if x is not None)
    return f"{value} ({', '.join(ends)})" if ends else value


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    cells = [[escaped(text) for text in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
