"""The handbook set from question to answer, with default settings and our own index.

    python benchmarks/handbook.py write OUT MODEL [--split validation]
    python benchmarks/handbook.py report OUT MODEL [--split validation]

`write` gives each question's plain reply and its checked one, beside the reference answer and the
passages, with empty grades and no verdict. The two are the same if screening left the prompt as it
was. Fill in the grades, and `report` sets the verdicts against them.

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
from robust_rag.encoders.fingerprint import fingerprint
from robust_rag.generators import Completion, Generator, Prompt, Purpose, Session
from robust_rag.journal import Journal, digest
from robust_rag.progress import track
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.index import Index

_AT_ONCE = 16

app = typer.Typer(add_completion=False)


@app.command()
def write(out: Path, model: str, split: str = "test", screen: bool = True) -> None:
    """Grades that the file already has are kept."""
    path = grades_file(out, model, split)
    graded = {(row["question"], row["reply"]): row["grade"] for row in read_grades(path)}
    rows = {}
    for question, *answers in zip(questions(split), *both(out, model, split, screen), strict=True):
        for answer in answers:
            key = question.query, answer["reply"]
            rows[key] = {
                "question": question.query,
                "reference": question.answer,
                "passages": [passage["text"] for passage in answer["passages"]],
                "reply": answer["reply"],
                "grade": graded.get(key, ""),
            }
    lines = (json.dumps(row) + "\n" for key, row in sorted(rows.items()) if key[1])
    path.write_text("".join(lines), encoding="utf-8")


@app.command()
def report(out: Path, model: str, split: str = "test", screen: bool = True) -> None:
    rows = read_grades(grades_file(out, model, split))
    if not all(row["grade"] for row in rows):
        raise SystemExit("Some replies have no grade yet.")
    grades = {(row["question"], row["reply"]): row["grade"] for row in rows}
    plain, checked = (
        [
            own | {"grade": grades.get((question.query, own["reply"]), "declines")}
            for question, own in zip(questions(split), answers, strict=True)
        ]
        for answers in both(out, model, split, screen)
    )

    def passes(own: dict[str, Any]) -> bool:
        return own["verdict"] in ("accepted", "unchecked")

    def is_kept(own: dict[str, Any]) -> bool:
        return own["grade"] in ("right", "padded") and own["text"].startswith(own["reply"])

    def is_marred(own: dict[str, Any]) -> bool:
        return own["grade"] == "right" and not passes(own)

    was_right = [own["grade"] in ("right", "padded") for own in plain]
    show("Right or padded under plain RAG", was_right)
    show("Right or padded, and shown", list(map(is_kept, checked)))
    show("Wrong under plain RAG", [own["grade"] == "wrong" for own in plain])
    for grade in ("wrong", "padded", "right"):
        show(f"{grade}, and passed", [own["grade"] == grade and passes(own) for own in checked])
    pairs = list(zip(was_right, checked, strict=True))
    show(
        "Right under plain RAG, and lost or marred",
        [a and (not is_kept(b) or is_marred(b)) for a, b in pairs],
    )
    show(
        "  the model was right again",
        [
            a and b["grade"] in ("right", "padded") and (not is_kept(b) or is_marred(b))
            for a, b in pairs
        ],
    )


def both(out: Path, model: str, split: str, screen: bool) -> list[list[dict[str, Any]]]:
    """The plain answers, and the checked ones."""
    llms = RobustLLM(model, method="plain"), RobustLLM(model, screen=screen)
    return [run(out, llm, split) for llm in llms]


def read_grades(path: Path) -> list[dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return list(map(json.loads, lines))


def run(out: Path, llm: RobustLLM, split: str) -> list[dict[str, Any]]:
    build_index(handbook.write_pages(out / "pages"), out / "index")
    index = Index(out / "index")

    def key(question: handbook.Question) -> str:
        checks = llm.settings.method != "plain"
        how = (llm.settings.screen, fingerprint(None)) if checks else ()
        return digest(llm.model_name, llm.settings.method, question.query, *how)

    with Journal(out / "answers.sqlite") as journal:
        todo = [own for own in questions(split) if not journal.get(key(own))]
        starts = range(0, len(todo), _AT_ONCE)
        replies = reuse_replies(llm.components.generator, out / "replies.sqlite") if todo else {}
        for batch in track((todo[at : at + _AT_ONCE] for at in starts), "Batches", len(starts)):
            answers = llm.run(request(own, index) for own in batch)
            for question, answer in zip(batch, answers, strict=True):
                reply = replies.get(question.query, "")
                # An accepted text that does not open with the first reply is a second one.
                is_second = answer.verdict == "accepted" and not answer.text.startswith(reply)
                reply = answer.text if is_second else reply
                journal.put(key(question), answer.to_dict() | {"reply": reply})
        return [
            {"reply": own["text"]} | own for own in map(journal.get, map(key, questions(split)))
        ]


def reuse_replies(generator: Generator, journal_file: Path) -> dict[str, str]:
    """In bfloat16 a reply varies with its batch, so one prompt gets one reply here.

    The model's whole replies will be put in the returned dict, by the scope of their requests.
    """
    replies: dict[str, str] = {}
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
                replies[scope] = journal.get(key)
                return Completion(replies[scope])

        session.complete = reusing
        return session

    generator.session = reusing_session
    return replies


def request(question: handbook.Question, index: Index) -> Request:
    """Before a follow-up stands the earlier question, with a reply that gives nothing away."""
    turns = [{"role": "user", "content": question.question}]
    if question.previous:
        turns[:0] = [
            {"role": "user", "content": question.previous},
            {"role": "assistant", "content": "That is covered in the handbook."},
        ]
    passages = [hit.titled() for hit in index.search(question.query)]
    return Request(turns, passages, scope=question.query)


def questions(split: str) -> list[handbook.Question]:
    return [own for own in handbook.load_questions() if own.split == split]


def grades_file(out: Path, model: str, split: str) -> Path:
    return out / f"{Path(model).name}-{split}.jsonl"


if __name__ == "__main__":
    app()
