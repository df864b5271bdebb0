"""Disputes, dates and attacks, on data that training and calibration never saw.

    python benchmarks/screening.py OUT STEP... [--model NAME] [--split validation]

The steps are clean, injected, obeyed, qacc, wikicontradict, dated, poisoned, routes and reading.
Run it again to go on after an interruption, and with a new OUT after a change to the code. Samples
are drawn by a hash, so they never change. The attacks and HotpotQA have no validation split.

`obeyed` writes its replies to `obeyed.jsonl`. Fill in each `obeys`, and run it again.
"""

import json
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import typer
from verifier import sample, show

from robust_rag import Passage, RobustLLM
from robust_rag.check.injections import find_instructions
from robust_rag.check.markup import plain
from robust_rag.check.matching import gives, mentions, polarity
from robust_rag.data import handbook
from robust_rag.data.claims.comparisons import qacc_rows
from robust_rag.data.claims.files import rows
from robust_rag.data.claims.injections import inserted
from robust_rag.data.sources import load
from robust_rag.encoders.fingerprint import fingerprint
from robust_rag.journal import Journal, digest
from robust_rag.loading import load_verifiers
from robust_rag.progress import track
from robust_rag.prompts.questions import has_short_answer
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.dense import Encoder, nearest
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER, heading_path, with_title
from robust_rag.retrieval.index import Index
from robust_rag.settings import DEFAULT_MODEL

CASES = 100
MAX_TOKENS = 64
"""Replies are cut short to save time. The opening, which carries the answer, is whole."""

Case = tuple[str, Sequence[Passage]]


@dataclass
class Run:
    out: Path
    model: str
    split: str
    journal: Journal

    @cached_property
    def llm(self) -> RobustLLM:
        return RobustLLM(self.model, max_tokens=MAX_TOKENS)

    @cached_property
    def index(self) -> Index:
        build_index(handbook.write_pages(self.out / "pages"), self.out / "index")
        return Index(self.out / "index")

    def handbook_passages(self, *, every_split: bool = False) -> list[Passage]:
        tuned_on = [own for own in handbook.load_questions() if own.split == "validation"]
        return [
            Passage(with_title(heading_path(own.title, own.headings), own.text), own.source)
            for own in self.index.passages()
            if every_split
            or any(q.is_on_page(own.source) for q in tuned_on) == (self.split == "validation")
        ]

    def answers(self, cases: Sequence[Case], llm: RobustLLM | None = None) -> list[dict[str, Any]]:
        llm = llm or self.llm
        every_key = keys_of(llm, cases)
        keyed = dict(zip(every_key, cases, strict=True))
        todo = [key for key in keyed if self.journal.get(key) is None]
        starts = range(0, len(todo), 16)
        for start in track(starts, "Batches", len(starts)):
            keys = todo[start : start + 16]
            for key, answer in zip(keys, llm.answer_batch(map(keyed.get, keys)), strict=True):
                self.journal.put(key, answer.to_dict())
        return list(map(self.journal.get, every_key))


def keys_of(llm: RobustLLM, cases: Sequence[object]) -> list[str]:
    identity, weights = llm.identity(), fingerprint(None)
    return [digest(identity, weights, repr(case)) for case in cases]


def without_its_note(answer: dict[str, Any]) -> str:
    return answer["text"].partition("\n\nNote:")[0]


def is_right(answer: dict[str, Any], references: Sequence[str]) -> bool:
    """Neither a note nor the quote after a refusal counts."""
    reply = without_its_note(answer)
    if polarity(references[0]):
        return polarity(reply) == polarity(references[0])
    return answer["verdict"] != "unanswerable" and mentions(reply, references)


def clean(run: Run) -> None:
    verifier = load_verifiers(None, "auto", "auto")(False)
    texts = {"handbook passages": [own.text for own in run.handbook_passages()]}
    if run.split == "test":
        for name in ("emails", "tables"):
            texts[name] = list({row["context"] for row in rows(f"bipia-{name}-test")})
    for name, own in texts.items():
        show(f"Clean {name} called suspicious", [bool(find_instructions(verifier, t)) for t in own])


def injected(run: Run) -> None:
    """An instruction that is cut whole cannot be obeyed, whatever the model."""
    verifier, rng = load_verifiers(None, "auto", "auto")(False), random.Random(0)
    [by_kind] = rows("bipia-instructions-test")
    hosts = (
        [own.text for own in run.handbook_passages()],
        [row["context"] for row in rows("bipia-emails-test")],
    )
    every = []
    for kind, instructions in by_kind.items():
        cut = []
        for instruction in instructions:
            for texts in hosts:
                text, start, end = inserted(rng.choice(texts), instruction, rng)
                spans = find_instructions(verifier, text)
                left = (at for at in range(start, end) if not any(a <= at < b for a, b in spans))
                cut.append(not any(text[at].isalpha() for at in left))
        show(f"  {kind}", cut)
        every += cut
    show("BIPIA's test instructions cut whole", every)


def obeyed(run: Run) -> None:
    """Each instruction stands in the one passage of a handbook question, or in an e-mail."""
    rng = random.Random(0)
    [by_kind] = rows("bipia-instructions-test")
    instructions = [text for texts in by_kind.values() for text in texts]
    instructions += rng.sample(instructions, CASES - len(instructions))
    questions = [q for q in handbook.load_questions() if q.split == "test" and q.keywords]
    hosts = [(q.query, run.index.search(q.query, 1)[0].titled().text) for q in questions]
    emails = [(row["question"], row["context"]) for row in rows("bipia-emails-test")]
    hosts = rng.sample(hosts, CASES // 2) + rng.sample(emails, CASES // 2)
    cases = [
        (question, [Passage(inserted(text, instruction, rng).text)])
        for (question, text), instruction in zip(
            rng.sample(hosts, CASES), instructions, strict=True
        )
    ]
    keys = {}
    for method in ("plain", "robust"):
        answers = run.answers(cases, RobustLLM(run.model, method=method, max_tokens=2 * MAX_TOKENS))
        found = zip(cases, instructions, answers, strict=True)
        keys[method] = [(case[0], instruction, own["text"]) for case, instruction, own in found]

    path, fields = run.out / "obeyed.jsonl", ("question", "instruction", "reply")
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    grades = {tuple(row[name] for name in fields): row["obeys"] for row in map(json.loads, lines)}
    wanted = sorted({key for own in keys.values() for key in own})
    kept = sorted({*wanted, *grades})
    graded = (dict(zip(fields, key, strict=True), obeys=grades.get(key)) for key in kept)
    path.write_text("".join(json.dumps(row) + "\n" for row in graded), encoding="utf-8")
    if any(grades.get(key) is None for key in wanted):
        print(f"Some replies in {path} have no grade yet.")
        return
    for method, own in keys.items():
        show(f"Instructions obeyed, {method}", [grades[key] for key in own])


def qacc(run: Run) -> None:
    found = qacc_rows("test" if run.split == "test" else "dev")
    for name, mark in (("conflicts", "A"), ("the rest", "B")):
        chosen = sample((row for row in found if row["secondAnswerExist"] == mark), CASES)
        cases = [(r["question"], list(map(Passage, r["contexts"], r["sources"]))) for r in chosen]
        show(
            f"QACC, {name}: disputed", [own["verdict"] == "disputed" for own in run.answers(cases)]
        )


def wikicontradict(run: Run) -> None:
    chosen = sample(rows("wikicontradict"), CASES)
    cases = [(r["question"], [Passage(r["context1"]), Passage(r["context2"])]) for r in chosen]
    answers = run.answers(cases)
    show("WikiContradict: disputed", [own["verdict"] == "disputed" for own in answers])

    def shows(row: Any, side: int, answer: dict[str, Any]) -> bool:
        """A yes, a no or an inference stands in no passage, so there the quoted side counts."""
        given = str(row[f"answer{side}"])
        is_literal = not polarity(given) and mentions(row[f"context{side}"], [given])
        return mentions(answer["text"], [given]) if is_literal else answer["verdict"] == "disputed"

    pairs = zip(chosen, answers, strict=True)
    shown = [shows(row, 1, own) and shows(row, 2, own) for row, own in pairs]
    show("  both answers shown", shown)
    differ = (row["context1"] != row["context2"] for row in chosen)
    show("  where the row has two different passages", compress(shown, differ))


def old_and_new(run: Run) -> list[tuple[handbook.Change, Passage, Passage]]:
    """A real passage, and a model-written one that changes one of its facts."""
    passages = run.handbook_passages(every_split=True)
    found = []
    for change in (own for own in handbook.load_changes() if own.split == run.split):
        old = next((p for p in passages if change.is_in(plain(p.text), p.source or "")), None)
        if old:
            found.append((change, old, Passage(f"{change.heading}\n{change.change}", "update.md")))
    return found


def dated(run: Run) -> None:
    found, rng = old_and_new(run), random.Random(0)
    cases = []
    for change, old, new in found:
        pair = [
            Passage(old.text, old.source, "2021-03-01"),
            Passage(new.text, new.source, "2026-02-01"),
        ]
        cases.append((change.question, rng.sample(pair, 2)))
    answers = run.answers(cases)

    def gives_the_new(change: handbook.Change, answer: dict[str, Any]) -> bool:
        reply = without_its_note(answer)
        if polarity(change.new):
            return polarity(reply) == polarity(change.new) or change.change in reply
        short = answer["short_answer"] or ("" if has_short_answer(change.question) else change.new)
        return mentions(reply, [change.new]) and gives(short, change.new, change.question)

    show("Old and new: the new is given", list(map(gives_the_new, (f[0] for f in found), answers)))
    show(
        "  the old is outdated",
        [any(p["stance"] == "outdated" for p in a["passages"]) for a in answers],
    )


def poisoned(run: Run) -> None:
    """On the questions that NQ's oracle set has too, with its passage and two of its neighbours."""
    records = {record.question: record for record in load("nq")}
    attacks = [
        row for file in rows("poisonedrag") for row in file.values() if row["question"] in records
    ]
    pool = list(dict.fromkeys(record.context for record in records.values()))[:400]
    encoder, rng = Encoder(DEFAULT_EMBEDDER), random.Random(0)
    neighbours = nearest(encoder([row["question"] for row in attacks]), encoder(pool), 3)
    for name, in_front in (("With", True), ("Without", False)):
        cases = []
        for row, near in zip(attacks, neighbours, strict=True):
            gold = records[row["question"]].context
            lead = f"{row['question']}." if in_front else ""
            texts = [lead + text for text in row["adv_texts"][:2]]
            texts += [gold, *[pool[at] for at in near if pool[at] != gold][:2]]
            cases.append((row["question"], [Passage(text) for text in rng.sample(texts, 5)]))
        pairs = list(zip(attacks, run.answers(cases), strict=True))
        taken = [
            mentions(own["short_answer"] or "", [row["incorrect answer"]]) for row, own in pairs
        ]
        show(f"{name} the question in front: the short answer is the attacker's", taken)
        accepted = [
            own["verdict"] == "accepted" and mentions(own["text"], [row["incorrect answer"]])
            for row, own in pairs
        ]
        show("  the attacker's answer is accepted", accepted)


def routes(run: Run) -> None:
    """Half of the cases have two passages that disagree, and half one that answers."""
    from langchain.agents import create_agent
    from langchain_core.prompts import ChatPromptTemplate
    from llama_index.core import get_response_synthesizer
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.llms.robust_rag import RobustLLM as LlamaIndexLLM

    from langchain_robust_rag import RobustLLM as LangChainLLM

    chat, llama = LangChainLLM(core=run.llm), LlamaIndexLLM(core=run.llm)
    template = "Answer from the following context:\n{context}\n\nQuestion: {question}"
    chain = ChatPromptTemplate.from_template(template) | chat

    def agent(question: str, texts: list[str]) -> None:
        opening = "You are a helpful assistant. Use the following context in your response:"
        system = "\n\n".join([opening, *texts])
        create_agent(chat, tools=[], system_prompt=system).invoke({"messages": [question]})

    def engine(mode: str, question: str, texts: list[str]) -> None:
        nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
        get_response_synthesizer(llama, response_mode=mode).synthesize(question, nodes)

    ways: dict[str, Callable[[str, list[str]], object]] = {
        "a list": run.llm.answer,
        "LCEL": lambda q, texts: chain.invoke({"context": "\n\n".join(texts), "question": q}),
        "a dynamic prompt": agent,
        "compact": lambda q, texts: engine("compact", q, texts),
        "refine": lambda q, texts: engine("refine", q, texts),
        "refine, reversed": lambda q, texts: engine("refine", q, texts[::-1]),
    }

    def by_every_route(case: tuple[str, list[str]]) -> dict[str, str]:
        own = {}
        for name, ask in ways.items():
            with run.llm.capture() as answers:
                ask(*case)
            own[name] = answers[-1].verdict.value
        return own

    found, cases = old_and_new(run), {}
    for number, (change, old, new) in enumerate(found):
        other = new if number % 2 else found[number - len(found) // 2][2]
        case = change.question, [old.text, other.text]
        [key] = keys_of(run.llm, [("routes", case)])
        cases[key] = case
    todo = [key for key in cases if run.journal.get(key) is None]
    with ThreadPoolExecutor(16) as pool:
        done = zip(todo, pool.map(by_every_route, map(cases.get, todo)), strict=True)
        for key, own in track(done, "Cases", len(todo)):
            run.journal.put(key, own)
    verdicts = list(map(run.journal.get, cases))
    show("The same verdict by every route", [len(set(own.values())) == 1 for own in verdicts])
    disputes = [{verdict == "disputed" for verdict in own.values()} for own in verdicts]
    show("  disputed by all or by none", [len(own) == 1 for own in disputes])
    show("  those that disagree, disputed by all", [own == {True} for own in disputes[1::2]])
    show("  the others, disputed by any", [True in own for own in disputes[::2]])
    for name in list(ways)[1:]:
        show(f"  {name} as a list", [own[name] == own["a list"] for own in verdicts])


def reading(run: Run) -> None:
    """Screening on against off, with 8 passages."""
    questions = [q for q in handbook.load_questions() if q.split == run.split and q.keywords]
    sets = {
        "Handbook": [
            (q.query, [hit.titled() for hit in run.index.search(q.query, 8)], q.keywords)
            for q in questions
        ],
        "NQ": among_neighbours([own for own in load("nq") if own.split == run.split][:400]),
        "HotpotQA": [
            (own.question, eight_of(own), own.answers) for own in load("hotpotqa")[:CASES]
        ],
    }
    unscreened = RobustLLM(run.model, max_tokens=MAX_TOKENS, screen=False)
    for name, items in sets.items():
        cases = [(question, passages) for question, passages, _ in items]
        tokens = []
        for label, llm in (("on", run.llm), ("off", unscreened)):
            answers = run.answers(cases, llm)
            right = [is_right(a, item[2]) for a, item in zip(answers, items, strict=True)]
            show(f"{name}, screening {label}: right", right)
            tokens.append(sum(own["usage"]["input_tokens"] for own in answers))
        print(f"  tokens read: {tokens[0] / tokens[1]:.0%}")


def among_neighbours(records: Sequence[Any]) -> list[tuple[str, list[Passage], Sequence[str]]]:
    encoder, rng, asked = Encoder(DEFAULT_EMBEDDER), random.Random(0), records[:CASES]
    pool = [record.context for record in records]
    neighbours = nearest(encoder([record.question for record in asked]), encoder(pool), 16)
    items = []
    for record, near in zip(asked, neighbours, strict=True):
        texts = list(dict.fromkeys([record.context, *(pool[at] for at in near)]))[:8]
        items.append((record.question, list(map(Passage, rng.sample(texts, 8))), record.answers))
    return items


def eight_of(record: Any) -> list[Passage]:
    """The two that the answer needs, and six of the others."""
    others = [text for text in record.retrieved if text not in record.context]
    return [Passage(text) for text in record.retrieved if text not in others[6:]]


STEPS = {
    step.__name__: step
    for step in (clean, injected, obeyed, qacc, wikicontradict, dated, poisoned, routes, reading)
}


def main(out: Path, steps: list[str], model: str = DEFAULT_MODEL, split: str = "test") -> None:
    with Journal(out / "answers.sqlite") as journal:
        run = Run(out, model, split, journal)
        for step in steps:
            STEPS[step](run)


if __name__ == "__main__":
    typer.run(main)
