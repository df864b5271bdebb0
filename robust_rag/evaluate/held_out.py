"""Run every method on questions that training never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from robust_rag.data.record import Record, Split
from robust_rag.data.scenarios import Case, CaseBuilder, Scenario
from robust_rag.data.selection import select
from robust_rag.errors import PromptTooLongError
from robust_rag.evaluate.prompts import PromptName, request
from robust_rag.journal import Journal, digest
from robust_rag.judge.inquiry import Judge
from robust_rag.judge.matching import mentions
from robust_rag.judge.responder import Call, Responder
from robust_rag.model.language_model import LanguageModel
from robust_rag.model.loop import Program
from robust_rag.progress import track
from robust_rag.prompts import read
from robust_rag.retrieval.dense import Encoder, nearest
from robust_rag.settings import Method, Settings

METHODS: tuple[Method, ...] = ("plain", "grft", "grft-requery", "robust")
MAX_TOKENS = 64
_PARAPHRASE = 0.8  # the cosine from which two questions with one answer count as the same


@dataclass(frozen=True)
class Outcome:
    case: Case
    prompt: PromptName
    answers: dict[str, dict[str, Any]]
    """By method, as `Answer.to_dict` gives them."""


def cases(
    model: LanguageModel,
    encoder: Encoder,
    *,
    trained_on: Mapping[str, list[Record]],
    tested_on: Mapping[str, list[Record]],
    max_known: int,
    max_unknown: int,
) -> list[Case]:
    """Cases from the test split; a set that was not trained on also lends its train split."""
    seen = [r for records in trained_on.values() for r in records if r.split != "test"]
    found: list[Case] = []
    for name, records in tested_on.items():
        splits: list[Split] = ["test"] if name in trained_on else ["test", "train"]
        chosen = select(model, records, splits, max_known=max_known, max_unknown=max_unknown)
        builder = CaseBuilder(chosen.pool, encoder, seed=0)
        for record in _unseen(chosen.known, seen, encoder):
            for scenario in Scenario:
                found += builder.cases(record, scenario) if scenario is not Scenario.HELPFUL else []
        for record in _unseen(chosen.unknown, seen, encoder):
            found += builder.cases(record, Scenario.HELPFUL)
    return found


def _unseen(records: list[Record], seen: list[Record], encoder: Encoder) -> list[Record]:
    """Without those that repeat a seen subject, or a seen question in other words."""
    subjects = {record.subject for record in seen if record.subject}
    kept = [record for record in records if record.subject not in subjects]
    if not kept or not seen:
        return kept
    ours, theirs = (encoder([record.question for record in group]) for group in (kept, seen))
    return [
        record
        for record, vector, near in zip(kept, ours, nearest(ours, theirs, 5), strict=True)
        if not any(
            vector @ theirs[i] > _PARAPHRASE
            and mentions(" | ".join(seen[i].answers), record.answers)
            for i in near
        )
    ]


def outcomes(
    judge: Judge, cases: Sequence[Case], prompts: Sequence[PromptName], path: Path
) -> list[Outcome]:
    """Answers are kept in the file as they arrive. A case too long for the window is left out."""
    responder = Responder(judge.model, judge)
    weights = [tensor.flatten().tolist() for tensor in judge.grft.state_dict().values()]
    adapter = digest(judge.config.model_dump(mode="json"), weights)
    # Scenario by scenario, so that a question's closed-book answer is ready when it comes again.
    ordered = sorted(cases, key=lambda case: case.scenario)
    wanted = {digest(adapter, p, asdict(case)): (case, p) for p in prompts for case in ordered}

    def answer(case: Case, prompt: PromptName) -> Program[dict[str, dict[str, Any]]]:
        try:
            call = Call(responder, read(request(prompt, case.record.question, case.passages)))
        except PromptTooLongError:
            return {}
        answers = {}
        for method in reversed(METHODS):  # plain goes last, to use the prompt as already read
            reply = yield from call.answer(Settings(method=method, max_tokens=MAX_TOKENS))
            answers[str(method)] = reply.to_dict()
        return answers

    with Journal(path) as journal:
        todo = [key for key in wanted if journal.get(key) is None]
        results = judge.model.run(answer(*wanted[key]) for key in todo)
        tracked = track(results, "Measuring", len(wanted), len(wanted) - len(todo))
        for key, result in zip(todo, tracked, strict=True):
            journal.put(key, result)
        return [Outcome(*wanted[key], answers) for key in wanted if (answers := journal.get(key))]
