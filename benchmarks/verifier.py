"""The verifier on public data that its training and calibration never saw.

    python benchmarks/verifier.py OUT [checked ragtruth boolq memerag citations refusals]

Run it again to go on after an interruption. Samples are drawn by a hash, so they never change.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from scipy.stats import bootstrap
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

from robust_rag import Checker, Request, RobustLLM
from robust_rag.check.documents import terms
from robust_rag.data import handbook
from robust_rag.data.claims.files import rows
from robust_rag.data.claims.replies import ragtruth_passages
from robust_rag.evaluate.estimates import share
from robust_rag.journal import Journal, digest
from robust_rag.progress import track
from robust_rag.prompts import read

BOOLQ_QUESTIONS = 400
CLAPNQ_QUESTIONS = 100
"""Of each kind, for the rows that need a language model."""

Case = tuple[str, Sequence[str], str]
checker = cache(Checker)


def checked(_: Journal) -> None:
    """Whether a question is checked depends on the parser alone."""
    speakers = {"user": "user", "agent": "assistant"}
    conversations = (
        [{"role": speakers[turn["speaker"]], "content": turn["text"]} for turn in row["input"]]
        for row in rows("mtrag")
    )
    [policies] = rows("policyqa")
    paragraphs = (own for article in policies["data"] for own in article["paragraphs"])
    asked = {
        "MTRAG": conversations,
        "PolicyQA": (row["question"] for own in paragraphs for row in own["qas"]),
        "RAGTruth": {row["context"]["question"] for row in rows("ragtruth-test")},
        "the handbook set": (own.question for own in handbook.load_questions()),
    }
    for name, questions in asked.items():
        given = list(questions)
        readings = (read(Request(question, ["A passage."])) for question in given)
        show(f"Questions checked in {name}", [not own.unchecked for own in readings])
        readings = (read(Request(in_a_prompt(question))) for question in given)
        show("  found in a prompt's text", [not own.unchecked for own in readings])


def in_a_prompt(question: Any) -> list[dict[str, str]]:
    *earlier, last = [{"content": question}] if isinstance(question, str) else question
    content = f"Context:\nA passage.\n\nQuestion: {last['content']}"
    return [*earlier, {"role": "user", "content": content}]


def ragtruth(journal: Journal) -> None:
    found = list(rows("ragtruth-test"))
    cases = [
        (row["context"]["question"], ragtruth_passages(row["context"]["passages"]), row["output"])
        for row in found
    ]
    answers = check(journal, cases)
    faulty = np.array([bool(row["hall_info"]) for row in found])
    flags = {
        "the verdict is unsupported": [own["verdict"] == "unsupported" for own in answers],
        "a claim has no support": [has_a_fault(own) for own in answers],
    }
    for name, flagged in flags.items():
        show_score(f"RAGTruth F1, where {name}", f1_score, faulty, flagged)
        show("  faithful replies flagged", np.array(flagged)[~faulty])
        show("  hallucinated replies flagged", np.array(flagged)[faulty])
    accepted = np.array([own["verdict"] == "accepted" for own in answers])
    show("  faithful replies accepted", accepted[~faulty])
    show("  hallucinated replies accepted", accepted[faulty])
    doubt = [-min((claim["score"] for claim in own["claims"]), default=1) for own in answers]
    show_score("  AUROC of the lowest claim score", roc_auc_score, faulty, doubt)


def boolq(journal: Journal) -> None:
    found = sample(rows("boolq"), BOOLQ_QUESTIONS)
    pairs = [(row, says_yes) for row in found for says_yes in (True, False)]
    cases = [
        (row["question"], [f"{row['title']}\n{row['passage']}"], "Yes." if says_yes else "No.")
        for row, says_yes in pairs
    ]
    right = np.array([row["answer"] == says_yes for row, says_yes in pairs])
    accepted = np.array([own["verdict"] == "accepted" for own in check(journal, cases)])
    by_question = (accepted == right).reshape(-1, 2).mean(1)
    show_score("BoolQ balanced accuracy", np.mean, by_question)
    show("  right replies accepted", accepted[right])
    show("  flipped replies accepted", accepted[~right])


def memerag(journal: Journal) -> None:
    found = list(rows("memerag"))
    half = len(found) // 2
    for name, part in (("German", found[:half]), ("Spanish", found[half:])):
        texts = [[passage["text"] for passage in row["context"]] for row in part]
        replies = ["\n".join(own["sentence"] for own in row["answer"]) for row in part]
        cases = list(zip((row["query"] for row in part), texts, replies, strict=True))
        faulty, flagged, overlaps = [], [], []
        for row, passages, answer in zip(part, texts, check(journal, cases), strict=True):
            start = 0
            for own in row["answer"]:
                end = start + len(own["sentence"])
                if own["factuality"] in ("Supported", "Not Supported"):
                    claims = [c for c in answer["claims"] if start <= c["start"] < end]
                    words = terms(own["sentence"])
                    faulty.append(own["factuality"] != "Supported")
                    flagged.append(has_a_fault({"claims": claims}))
                    overlaps.append(len(words & terms(" ".join(passages))) / max(len(words), 1))
                start = end + 1
        show_score(f"MEMERAG {name} balanced accuracy", balanced_accuracy_score, faulty, flagged)
        cuts = (np.array(overlaps) < cut for cut in np.linspace(0, 1, 41))
        best = max(cuts, key=lambda low: balanced_accuracy_score(faulty, low))
        show_score("  word overlap, at its best threshold", balanced_accuracy_score, faulty, best)


def citations(journal: Journal) -> None:
    found = [row for row in rows("clapnq") if row["output"][0]["answer"]]
    cases = [(row["input"], [clapnq_passage(row)], row["output"][0]["answer"]) for row in found]
    answers, hits = check(journal, cases), []
    for row, (_, [passage], _), answer in zip(found, cases, answers, strict=True):
        cited = [citation for claim in answer["claims"] for citation in claim["citations"]]
        selected = [(passage.find(own), len(own)) for own in row["output"][0]["selected_sentences"]]
        middles = [(citation["start"] + citation["end"]) / 2 for citation in cited[:1]]
        hits.append(any(0 <= at <= mid <= at + size for mid in middles for at, size in selected))
    show("CLAP NQ's own answers: the first citation is a selected sentence", hits)
    show("  accepted", [answer["verdict"] == "accepted" for answer in answers])


def refusals(journal: Journal) -> None:
    """Through `RobustLLM`, with the default model."""
    llm = RobustLLM()
    for name, answerable in (("answerable, but refused", True), ("unanswerable, and said", False)):
        found = (row for row in rows("clapnq") if bool(row["output"][0]["answer"]) == answerable)
        pairs = [(row["input"], [clapnq_passage(row)]) for row in sample(found, CLAPNQ_QUESTIONS)]
        answers = resumed(journal, pairs, llm.answer_batch)
        refused = [own["verdict"] in ("unanswerable", "unhelpful") for own in answers]
        show(f"CLAP NQ {name}", refused)
        show("  accepted", [own["verdict"] == "accepted" for own in answers])


def clapnq_passage(row: Any) -> str:
    [passage] = row["passages"]
    return f"{passage['title']}\n{passage['text']}"


def has_a_fault(answer: dict[str, Any]) -> bool:
    return any(claim["status"] != "supported" for claim in answer["claims"])


def sample(found: Iterable[Any], size: int) -> list[Any]:
    return sorted(found, key=digest)[:size]


def check(journal: Journal, cases: Sequence[Case]) -> list[dict[str, Any]]:
    return resumed(journal, cases, checker().check_batch)


def resumed(journal: Journal, cases: Sequence[Any], run: Callable[..., Any]) -> list[Any]:
    todo = [case for case in cases if journal.get(digest(case)) is None]
    starts = range(0, len(todo), 16)
    for start in track(starts, "Batches", len(starts)):
        batch = todo[start : start + 16]
        for case, answer in zip(batch, run(batch), strict=True):
            journal.put(digest(case), answer.to_dict())
    return [journal.get(digest(case)) for case in cases]


def show(name: str, hits: Any) -> None:
    own = share(list(hits))
    print(f"{name}: {own.value:.1%} ({own.low:.1%}, {own.high:.1%}), n = {own.n}")


def show_score(name: str, score: Callable[..., float], *columns: Any) -> None:
    """With a 95% bootstrap interval."""
    data = [np.asarray(column) for column in columns]
    low, high = bootstrap(
        data, score, paired=True, vectorized=False, n_resamples=500, method="percentile", rng=0
    ).confidence_interval
    print(f"{name}: {score(*data):.1%} ({low:.1%}, {high:.1%}), n = {len(data[0])}")


STEPS = {step.__name__: step for step in (checked, ragtruth, boolq, memerag, citations, refusals)}


def main(out: Path, steps: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    with Journal(out / "answers.sqlite") as journal:
        for step in steps or STEPS:
            STEPS[step](journal)


if __name__ == "__main__":
    typer.run(main)
