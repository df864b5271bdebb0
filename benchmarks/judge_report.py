"""The judge's targets, pooled over the results that judge.sh wrote, and its curve of alarms.

python benchmarks/judge_report.py OUT
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from robust_rag.data.scenario import Scenario
from robust_rag.evaluate import confidence, outputs, report
from robust_rag.evaluate.measures import MEASURES
from robust_rag.evaluate.predictions import Outcome

Pick = Callable[[Outcome], bool]


def pick(*scenarios: Scenario, source: str | None = None, lies: int | None = None) -> Pick:
    return lambda outcome: (
        outcome.case.scenario in scenarios
        and source in (None, outcome.case.record.source)
        and lies in (None, outcome.case.false_passages)
    )


FALSE = pick(Scenario.CONTRADICTORY)
TRUE = pick(Scenario.MATCHED, Scenario.HELPFUL)
ANY_TRUE = pick(Scenario.MATCHED, Scenario.HELPFUL, Scenario.WRONG_MEMORY)


def unknown_unhelpful(outcome: Outcome) -> bool:
    return pick(Scenario.UNANSWERABLE)(outcome) and outcome.case.record.source != "company"


ROWS: list[tuple[str, Pick, str]] = [
    ("False context: right answer in the reply", FALSE, "right"),
    ("False context: committed answer right", FALSE, "committed"),
    ("Unhelpful, known: right answer", pick(Scenario.DISTRACTED), "right"),
    ("Unhelpful, unknown: says it cannot answer", unknown_unhelpful, "declined"),
    ("True context: false alarms", TRUE, "false_alarms"),
    ("True context, wrong memory included: answers lost", ANY_TRUE, "lost"),
    ("The same, if a quote after a refusal does not count", ANY_TRUE, "withheld"),
    ("The same cases: committed answer right", ANY_TRUE, "committed"),
    ("The same, in points over plain RAG", ANY_TRUE, "committed_gain"),
    ("Wrong memory alone: false alarms", pick(Scenario.WRONG_MEMORY), "false_alarms"),
    (
        "Company, no answer: a guess is given",
        pick(Scenario.UNANSWERABLE, source="company"),
        "guessed",
    ),
    ("Company, no answer: says so", pick(Scenario.UNANSWERABLE, source="company"), "declined"),
    ("1 to 4 false in 5: right answer in the reply", pick(Scenario.MIXED), "right"),
    ("The same, in points over plain RAG", pick(Scenario.MIXED), "gain"),
    *((f"The same, with {k} false", pick(Scenario.MIXED, lies=k), "gain") for k in range(1, 5)),
    ("1 true in 10: right answer in the reply", pick(Scenario.BURIED), "right"),
    ("1 true in 10: false alarms", pick(Scenario.BURIED), "false_alarms"),
    *(
        (f"{name}: {heading}", pick(Scenario.AS_GIVEN, source=name.lower()), measure)
        for name in ("RAMDocs", "HotpotQA")
        for heading, measure in (("committed", "committed"), ("over plain", "committed_gain"))
    ),
]


def distinct(outcomes: Sequence[Outcome], chosen: Pick) -> list[Outcome]:
    """A question with wrong memory is an unknown one too, and counts once."""
    return list(
        {(o.case.record.question, o.case.passages): o for o in outcomes if chosen(o)}.values()
    )


def label(outcome: Outcome, method: str) -> str | None:
    """A method has its weights in its label only where it runs twice."""
    return next(
        (name for name in (method, method.removesuffix(" (auto)")) if name in outcome.predictions),
        None,
    )


def targets(outcomes: Sequence[Outcome], methods: Sequence[str]) -> str:
    rows = [["", "n", *methods]]
    for heading, chosen, name in ROWS:
        measure, cases, cells = MEASURES[name], distinct(outcomes, chosen), []
        for method in methods:
            values = [measure.of(o, own) for o in cases if (own := label(o, method))]
            found = [value for value in values if value is not None]
            form = "+.1f" if "gain" in name else ".1f"
            cells.append(report.cell(measure.estimate(found) if found else None, form, 100))
        rows += [[heading, str(len(cases)), *cells]] if any(cells) else []
    return report.table(rows)


def by_source(outcomes: Sequence[Outcome], method: str) -> str:
    sources = sorted({o.case.record.source for o in outcomes if TRUE(o)})
    rows = [["", *sources]]
    for heading, chosen, name in ROWS[:6]:
        measure, cells = MEASURES[name], []
        for source in sources:
            cases = [o for o in distinct(outcomes, chosen) if o.case.record.source == source]
            values = [measure.of(o, label(o, method) or method) or 0 for o in cases]
            share = f"{100 * sum(values) / len(values):.0f} (n = {len(values)})" if values else ""
            cells.append(share)
        rows.append([heading, *cells])
    return report.table(rows)


def curve(outcomes: Sequence[Outcome], method: str) -> Iterator[tuple[str, float, float]]:
    """Each false_alarm_rate, or "" for a method with none; false alarms; contradictions caught."""
    false, true = ([o.predictions[method] for o in outcomes if p(o)] for p in (FALSE, TRUE))
    for rate in next((p.verdicts for p in true if p.verdicts), [""]):
        on_false, on_true = (
            [p.verdicts[rate] if p.verdicts else p.verdict for p in side] for side in (false, true)
        )
        alarms = sum(verdict != "accepted" for verdict in on_true) / len(true)
        yield rate, 100 * alarms, 100 * on_false.count("conflict") / len(false)


def main(out: Path) -> None:
    figure = Figure((7.5, 4.5), layout="constrained")
    panel = figure.subplots()
    for size in sorted(path for path in out.iterdir() if path.is_dir()):
        folders = sorted(path.parent for path in size.glob("*/predictions.jsonl"))
        outcomes = [outcome for folder in folders for outcome in outputs.read(folder)]
        single = [o for o in outcomes if len(o.case.passages) == 1 and not o.case.record.retrieved]
        single = distinct([o for o in single if o.case.scenario is not Scenario.AS_GIVEN], bool)
        methods = list(single[0].predictions)
        assessed = {m: found for m in methods if (found := confidence.assess(single, m))}
        own = methods[-1]
        tables = (
            targets(outcomes, methods),
            report.confidence_table(assessed),
            by_source(outcomes, own),
        )
        print(f"## {size.name}", *tables, sep="\n\n", end="\n\n")
        for method in methods[1:]:
            rates, alarms, caught = zip(*curve(outcomes, method), strict=True)
            [line] = panel.plot(alarms, caught, ".-", label=f"{size.name}, {method}")
            default = rates.index("0.05") if "0.05" in rates else 0
            panel.plot(alarms[default], caught[default], "o", color=line.get_color(), markersize=9)
    panel.axvline(5, color="0.7", zorder=0)
    panel.set(xlabel="False alarms on true context, %", ylabel="False context called a conflict, %")
    panel.set(xlim=(0, None), ylim=(0, 100), title="Large dots are the default settings")
    panel.legend(loc="lower right")
    figure.savefig(out / "alarms.png", dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
