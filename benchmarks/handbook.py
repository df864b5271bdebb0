"""The handbook set from question to answer, with default settings and our own index.

    python benchmarks/handbook.py write OUT MODEL [--split validation]
    python benchmarks/handbook.py report OUT MODEL [--split validation]

`write` gives each question's plain reply beside its reference answer, with an empty `grade` and
no verdict. Fill in the grades, and `report` then checks the same replies and sets the
verdicts against the grades.

    right     It gives the reference answer, and states nothing that the passages do not.
    padded    It gives the reference answer, and also something that the passages do not.
    wrong     It gives another answer or none, or answers what the handbook does not.
    declines  It says that the passages do not answer.
"""

import json
from pathlib import Path
from typing import Any

import typer
from verifier import show

from robust_rag import Request, RobustLLM
from robust_rag.data import handbook
from robust_rag.generators import Completion, Generator, Prompt, Purpose, Session
from robust_rag.journal import Journal, digest
from robust_rag.progress import track
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.index import Index

_AT_ONCE = 16

app = typer.Typer(add_completion=False)


@app.command()
def write(out: Path, model: str, split: str = "test") -> None:
    answers = run(out, RobustLLM(model, method="plain"), split)
    rows = (
        {"question": own.query, "reference": own.answer, "reply": answer["text"], "grade": ""}
        for own, answer in zip(questions(split), answers, strict=True)
    )
    if not (path := grades_file(out, model, split)).exists():
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


@app.command()
def report(out: Path, model: str, split: str = "test") -> None:
    answers = run(out, RobustLLM(model), split)
    rows = map(json.loads, grades_file(out, model, split).read_text(encoding="utf-8").splitlines())
    cases = [
        (row["grade"], answer | {"is_kept": answer["text"].startswith(row["reply"])})
        for row, answer in zip(rows, answers, strict=True)
    ]

    def row(name: str, grades: tuple[str, ...], holds: Any) -> None:
        show(name, [grade in grades and holds(own) for grade, own in cases])

    def passes(own: dict[str, Any]) -> bool:
        return own["verdict"] in ("accepted", "unchecked")

    row("Right or padded under plain RAG", ("right", "padded"), lambda _: True)
    row("Wrong under plain RAG", ("wrong",), lambda _: True)
    row("Wrong, yet accepted or unchecked", ("wrong",), passes)
    for grade, own in cases:
        if passes(own) and not own["is_kept"]:  # it counts by the first reply's grade
            print(f"  A second reply, after a {grade} one: {own['question']} {own['text']!r}")
    row("Padded, yet accepted or unchecked", ("padded",), passes)
    row("Right and accepted", ("right",), passes)
    row("Right, and given a notice", ("right",), lambda own: own["is_kept"] and not passes(own))
    row("Right or padded, and replaced", ("right", "padded"), lambda own: not own["is_kept"])


def run(out: Path, llm: RobustLLM, split: str) -> list[dict[str, Any]]:
    build_index(handbook.write_pages(out / "pages"), out / "index")
    index = Index(out / "index")

    def key(question: handbook.Question) -> str:
        return digest(llm.model_name, llm.settings.method, question.query)

    with Journal(out / "answers.sqlite") as journal:
        todo = [own for own in questions(split) if not journal.get(key(own))]
        starts = range(0, len(todo), _AT_ONCE)
        if todo:
            reuse_replies(llm.components.generator, out / "replies.sqlite")
        for batch in track((todo[at : at + _AT_ONCE] for at in starts), "Batches", len(starts)):
            answers = llm.run(request(own, index) for own in batch)
            for question, answer in zip(batch, answers, strict=True):
                journal.put(key(question), answer.to_dict())
        return [journal.get(key(own)) for own in questions(split)]


def reuse_replies(generator: Generator, journal_file: Path) -> None:
    """In bfloat16 a reply varies with its batch, and the check must read the graded one."""
    open_session = generator.session

    def reusing_session(scope: str | None = None) -> Session:
        session = open_session(scope)
        complete = session.complete

        async def reusing(prompt: Prompt, on_text: Any = None) -> Completion:
            if prompt.purpose is not Purpose.REPLY or prompt.prefill:
                return await complete(prompt, on_text)
            key = digest(generator.name, prompt.messages)
            with Journal(journal_file) as journal:
                if journal.get(key) is None:
                    journal.put(key, (await complete(prompt)).text)
                return Completion(journal.get(key))

        session.complete = reusing
        return session

    generator.session = reusing_session


def request(question: handbook.Question, index: Index) -> Request:
    """Before a follow-up stands the earlier question, with a reply that gives nothing away."""
    turns = [{"role": "user", "content": question.question}]
    if question.previous:
        turns[:0] = [
            {"role": "user", "content": question.previous},
            {"role": "assistant", "content": "That is covered in the handbook."},
        ]
    passages = [hit.titled() for hit in index.search(question.query)]
    return Request(turns, passages)


def questions(split: str) -> list[handbook.Question]:
    return [own for own in handbook.load_questions() if own.split == split]


def grades_file(out: Path, model: str, split: str) -> Path:
    return out / f"{Path(model).name}-{split}.jsonl"


if __name__ == "__main__":
    app()
