"""The files of a results folder."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from importlib.metadata import version
from pathlib import Path

from robust_rag import disk
from robust_rag.data.cases import Case
from robust_rag.data.record import Record
from robust_rag.data.scenario import Scenario
from robust_rag.errors import InputError
from robust_rag.evaluate import confidence, estimates, measures, plots, report
from robust_rag.evaluate.cost import Cost
from robust_rag.evaluate.estimates import Estimate
from robust_rag.evaluate.plan import Plan
from robust_rag.evaluate.predictions import Outcome, Prediction
from robust_rag.evaluate.trial import Method
from robust_rag.generators.local import LocalGenerator
from robust_rag.revisions import loaded_commit

CACHE = "robust-rag-eval.sqlite"
_JSON, _MARKDOWN, _PREDICTIONS = "results.json", "results.md", "predictions.jsonl"
_PLOTS = {name: f"{name}.png" for name in plots.NAMES}


def require_ours(folder: Path) -> None:
    """A run replaces an earlier run's files, and nobody else's."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder.")
    taken = [n for n in (_JSON, _MARKDOWN, _PREDICTIONS, *_PLOTS.values()) if (folder / n).exists()]
    if taken and not (folder / CACHE).exists():
        raise InputError(f"{folder} holds {taken[0]}, but no {CACHE}. Name another folder.")


def write(
    folder: Path,
    plan: Plan,
    methods: Sequence[Method],
    outcomes: Sequence[Outcome],
    costs: Mapping[str, Sequence[Cost]],
    cosines: Mapping[str, Estimate],
) -> str:
    """Returns the Markdown."""
    scores, spent = measures.score(outcomes), _summed_up(costs)
    parameters = {method.label: method.parameters for method in methods}
    assessed = {m.label: a for m in methods if (a := confidence.assess(outcomes, m.label))}
    splits = {
        "by_what_is_right": measures.by_what_is_right(outcomes),
        "by_false_passages": measures.by_false_passages(outcomes),
    }
    bench = methods[0].bench
    is_rounded = isinstance(bench.generator, LocalGenerator) and bench.generator.model.in_int8
    dtype = "int8" if is_rounded else str(bench.dtype).removeprefix("torch.")
    where = "on a server" if plan.on_server else f"in {dtype}"
    commit = None if plan.on_server else loaded_commit(plan.model, plan.revision)
    results = {
        "version": version("robust-rag"),
        "plan": asdict(plan) | {"dtype": dtype, "device": bench.device.type, "revision": commit},
        "scores": scores,
        **splits,
        "confidence": assessed,
        "cost": spent,
        "parameters": parameters,
        "closeness": cosines,
    }
    empty = [s.heading for s in plan.scenarios if s not in scores["right"]["plain"]]
    parts = [
        f"# {report.escaped(plan.model)} on {report.escaped(plan.data)}",
        f"Percent, with 95% intervals. Greedy replies of up to {plan.max_tokens} tokens, "
        f"{where}, to the {report.escaped(plan.prompt)} prompt. "
        f"Distracting passages come from {report.escaped(plan.distractors)}.",
        empty and f"No question fits these scenarios: {'; '.join(empty)}.",
        report.score_tables(scores, 2),
        *(
            f"## Exact match, {name.replace('_', ' ')}\n\n{report.split_table(split)}"
            for name, split in splits.items()
            if split
        ),
        assessed and f"## Confidence\n\n{report.confidence_table(assessed)}",
        f"## Cost of an answer\n\n{report.cost_table(spent, parameters)}",
        cosines and f"## Closeness\n\n{report.closeness_table(cosines)}",
    ]
    markdown = "\n\n".join(str(part) for part in parts if part) + "\n"
    with disk.replacing(folder) as new:
        (new / _JSON).write_text(json.dumps(results, indent=1, default=asdict), encoding="utf-8")
        (new / _MARKDOWN).write_text(markdown, encoding="utf-8")
        (new / _PREDICTIONS).write_text("".join(_lines(outcomes)), encoding="utf-8")
        for name, figure in plots.figures(scores, outcomes, methods):
            figure.savefig(new / _PLOTS[name], dpi=110)
        for name in _PLOTS.values():  # an earlier run may have drawn more of them
            (folder / name).unlink(missing_ok=True)
    return markdown


def read(folder: Path) -> list[Outcome]:
    """A folder's predictions, to be measured again together with another's."""
    source = json.loads((folder / _JSON).read_bytes())["plan"]["data"]
    outcomes = []
    for row in map(json.loads, (folder / _PREDICTIONS).read_bytes().splitlines()):
        lie, passages = row["false_answer"], tuple(row["passages"])
        record = Record(row["question"], tuple(row["answers"]), "", None, lie, source=source)
        predictions = {
            label: Prediction(**{field.name: stored[field.name] for field in fields(Prediction)})
            for label, stored in row["predictions"].items()
        }
        record = replace(record, retrieved=passages if len(passages) > 1 else ())
        case = Case(
            record, Scenario(row["scenario"]), passages, row["false_passages"], row["known"]
        )
        outcomes.append(Outcome(case, predictions))
    return outcomes


def _summed_up(costs: Mapping[str, Sequence[Cost]]) -> dict[str, dict[str, Estimate]]:
    return {
        label: {
            "seconds": estimates.mean([cost.seconds for cost in own]),
            "times_plain": estimates.geometric_mean(
                [a.seconds / b.seconds for a, b in zip(own, costs["plain"], strict=True)]
            ),
            "tokens": estimates.mean([cost.tokens for cost in own]),
        }
        for label, own in costs.items()
        if own
    }


def _lines(outcomes: Sequence[Outcome]) -> Iterator[str]:
    for outcome in outcomes:
        case, record = outcome.case, outcome.case.record
        predictions = {
            label: asdict(prediction)
            | {
                "right": measures.right(outcome, label),
                "committed_right": measures.committed(outcome, label),
            }
            for label, prediction in outcome.predictions.items()
        }
        row = {
            "scenario": case.scenario,
            "question": record.question,
            "answers": record.answers,
            "false_answer": record.false_answer,
            "passages": case.passages,
            "false_passages": case.false_passages,
            "known": case.known,
            "predictions": predictions,
        }
        yield json.dumps(row) + "\n"
