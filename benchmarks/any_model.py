"""Put the in-process evaluation's cases to a server and to a wrapped model, and compare them.

any_model.sh runs this.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, get_args

import typer
from judge_report import ROWS, distinct

from robust_rag import RobustLLM
from robust_rag.evaluate import outputs, report
from robust_rag.evaluate.measures import MEASURES
from robust_rag.evaluate.plan import MAX_TOKENS
from robust_rag.evaluate.predictions import Outcome, Prediction
from robust_rag.journal import Journal, digest
from robust_rag.progress import track

Route = Literal["server", "wrapped"]
_AT_ONCE = 32

app = typer.Typer(add_completion=False)


@app.command()
def answer(out: Path, route: Route, base_url: str) -> None:
    llm = _connect(route, base_url)
    with Journal(out / "routes.sqlite") as journal:
        todo = [o for o in _outcomes(out / "360M") if not journal.get(_key(route, o))]
        waiting = track(todo, route, len(todo))
        while batch := list(islice(waiting, _AT_ONCE)):
            pairs = [(o.case.record.question, o.case.passages) for o in batch]
            for outcome, given in zip(batch, llm.answer_batch(pairs), strict=True):
                journal.put(_key(route, outcome), given.to_dict())


@app.command("report")
def print_report(out: Path) -> None:
    outcomes = _outcomes(out / "360M")
    tokens = [["Tokens a case", "Reply: in", "Reply: out", "Check: in", "Check: out"]]
    with Journal(out / "routes.sqlite") as journal:
        for route in get_args(Route):
            answers = [journal.get(_key(route, outcome)) for outcome in outcomes]
            if all(answers):
                outcomes = [_with(o, route, a) for o, a in zip(outcomes, answers, strict=True)]
                means = (fmean(a["usage"][name] for a in answers) for name in answers[0]["usage"])
                tokens.append([route, *(f"{mean:.0f}" for mean in means)])
    print("## 360M", _table(outcomes), report.table(tokens), sep="\n\n")
    if larger := _outcomes(out / "3B"):
        print("\n## 3B", _table(larger), sep="\n\n")


def _connect(route: Route, base_url: str) -> RobustLLM:
    if route == "server":
        return RobustLLM("360M", base_url=base_url, max_tokens=MAX_TOKENS)
    from langchain_openai import ChatOpenAI

    import langchain_robust_rag

    chat = ChatOpenAI(
        model="360M", base_url=base_url, api_key="none", temperature=0, max_tokens=MAX_TOKENS
    )
    return langchain_robust_rag.RobustLLM(chat).core


def _outcomes(folder: Path) -> list[Outcome]:
    results = sorted(path.parent for path in folder.glob("*/predictions.jsonl"))
    return distinct([outcome for own in results for outcome in outputs.read(own)], bool)


def _key(route: Route, outcome: Outcome) -> str:
    return digest(route, outcome.case.record.question, outcome.case.passages)


def _with(outcome: Outcome, route: Route, given: dict[str, Any]) -> Outcome:
    prediction = Prediction(given["text"], given["short_answer"] or "", given["verdict"], None)
    return replace(outcome, predictions=outcome.predictions | {route: prediction})


def _table(outcomes: Sequence[Outcome]) -> str:
    methods = list(outcomes[0].predictions)
    rows = [["", "n", *methods]]
    for heading, chosen, name in ROWS[:6]:
        measure, cases, cells = MEASURES[name], list(filter(chosen, outcomes)), []
        for method in methods:
            values = [value for o in cases if (value := measure.of(o, method)) is not None]
            cells.append(report.cell(measure.estimate(values) if values else None, ".1f", 100))
        rows += [[heading, str(len(cases)), *cells]] if cases else []
    return report.table(rows)


if __name__ == "__main__":
    app()
