"""Calibrate the judge: gather its evidence on labelled situations, and fit its heads."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from robust_rag.adapters import folder, store
from robust_rag.adapters.calibration import Calibration, Probe
from robust_rag.adapters.weights import save_files
from robust_rag.check.matching import mentions
from robust_rag.data.cases import CaseBuilder
from robust_rag.data.record import Record
from robust_rag.data.selection import in_order, usable
from robust_rag.encoders.extractor import Reader, Span
from robust_rag.engine.programs import Program
from robust_rag.errors import DataError
from robust_rag.journal import Journal, digest
from robust_rag.judge import draft
from robust_rag.judge.evidence import Evidence
from robust_rag.judge.inquiry import Judge
from robust_rag.judge.memory import Memory, Recaller
from robust_rag.progress import track
from robust_rag.train import fitting
from robust_rag.train.card import model_card
from robust_rag.train.closing import Closing
from robust_rag.train.fitting import Example
from robust_rag.train.locality import fit_locality, labelled_questions
from robust_rag.train.recipe import Recipe
from robust_rag.train.runs import Run, started
from robust_rag.train.situations import Situation, situations

log = logging.getLogger(__name__)

_FEWEST = 20  # questions that the model gets right closed-book, and wrong


def run(
    recipe: Recipe,
    out: Path,
    *,
    adapter: Path | None = None,
    overwrite: bool = False,
    work: Path | None = None,
) -> str:
    """Calibrate, for the Grft weights in `adapter` or for none. Returns the held-out figures."""
    if not recipe.calibrated_on:
        raise DataError("judge_data is empty, so there is nothing to calibrate on.")
    given = store.load(folder.locate(adapter)) if adapter else None
    with started(recipe, out, overwrite=overwrite, work=work, judged=True) as now:
        weights: store.Weights
        if given:
            given.config.require_base(now.model)
            weights = with_judge(now, given)
        else:
            weights = store.JudgeConfig(**now.config("judge").model_dump(), judge=calibrate(now))
        figures = Closing(now).of_judge(weights)
        card = model_card(store.config_of(weights), figures)
        if isinstance(weights, store.Adapter):
            store.save(weights, card, out, overwrite=overwrite)
        else:
            save_files(out, weights, card, overwrite, {})
    return figures


def with_judge(run: Run, adapter: store.Adapter) -> store.Adapter:
    own = run.config("grft").recipe
    fields = ("judge_data", "reader", "test_data", "test_known", "test_unknown", "test_prompts")
    update = {
        "judge": calibrate(run, adapter.config.layer),
        "recipe": adapter.config.recipe | {name: own[name] for name in fields},
    }
    return replace(adapter, config=adapter.config.model_copy(update=update))


def calibrate(run: Run, layer: int | None = None) -> Calibration:
    """With a layer, gates on its states are fitted too."""
    with Journal(run.work / "judge.sqlite") as journal:
        examples, local = _Gatherer(run, layer, journal).gather()
    blank = Calibration(reader=run.recipe.reader, heads={}, local=local)
    return fitting.fit(examples, blank)


class _Gatherer:
    """Each piece of evidence is kept as it arrives, and is not gathered twice."""

    def __init__(self, run: Run, layer: int | None, journal: Journal) -> None:
        self._run, self._model, self._layer, self._journal = run, run.model, layer, journal
        self._reader = Reader(run.recipe.reader, run.model)
        self._recaller, self._preamble = Recaller(run.model), draft.read_preamble(run.model)

    def gather(self) -> tuple[list[Example], Probe]:
        """With the probe for local questions."""
        chosen = {
            name: self._questions(name, n) for name, n in self._run.recipe.calibrated_on.items()
        }
        questions = {r.question: r for records in chosen.values() for r in records}
        asked = self._all(
            "Asking closed-book", {("memory", q): partial(self._recall, q) for q in questions}
        )
        memories = {question: Memory(**asked["memory", question]) for question in questions}
        known = {q for q, r in questions.items() if mentions(memories[q].answer or "", r.answers)}
        log.info(f"Calibrating on {len(questions)} questions, {len(known)} of them known.")
        if min(len(known), len(questions) - len(known)) < _FEWEST:
            raise DataError(
                f"Too few questions to calibrate on: {self._model.name} gets {len(known)} right "
                f"closed-book and {len(questions) - len(known)} wrong, and each needs {_FEWEST}. "
                "Add to judge_data, or set it to {} to keep the general calibration."
            )
        made = [
            s for name, records in chosen.items() for s in self._situations(name, records, known)
        ]
        labels, reader = labelled_questions(), self._run.recipe.reader
        encoded = self._all(
            "Encoding", {(reader, q): partial(self._encode, q) for q in (*labels, *questions)}
        )
        probe, local = fit_locality(labels, {q: torch.tensor(x) for (_, q), x in encoded.items()})
        return self._with_evidence(made, memories, local), probe

    def _questions(self, name: str, most: int) -> list[Record]:
        records = in_order(self._run.records[name], ["train", "validation"])
        return [record for record in records if usable(record) and not record.yes_or_no][:most]

    def _situations(self, name: str, records: Sequence[Record], known: set[str]) -> list[Situation]:
        run, room = self._run, self._model.window - Judge.room_for(self._model)
        pool = [record for record in run.records[name] if record.split != "test"]
        builder = CaseBuilder(pool, run.encoder, run.recipe.seed, run.index)
        made = (situations(r, builder, run.recipe.seed, known=r.question in known) for r in records)
        prompt = self._model.tokenizer.prompt
        return [s for some in made for s in some if len(prompt(s.messages)) <= room]

    def _with_evidence(
        self, made: Sequence[Situation], memories: Mapping[str, Memory], local: Mapping[str, float]
    ) -> list[Example]:
        reader = self._run.recipe.reader
        pairs = [(s.record.question, passage) for s in made for passage in s.passages]
        read = self._all("Reading passages", {(reader, *p): partial(self._span, *p) for p in pairs})
        keys = [("draft", digest(s.messages), self._layer) for s in made]
        drafts = self._all(
            "Drafting", {k: partial(self._draft, s) for k, s in zip(keys, made, strict=True)}
        )
        for (*key, _), drafted in drafts.items():  # a calibration for any model needs no states
            self._journal.put(digest((*key, None)), drafted | {"states": []})
        spans = [[Span(**read[reader, s.record.question, p]) for p in s.passages] for s in made]
        # The surest passage stands in for the context, since its head is not fitted yet.
        answers = [
            (s.record.question, max(own, key=lambda span: span.margin).text)
            for s, own in zip(made, spans, strict=True)
        ]
        wanted = {(question, answer) for question, answer in answers if answer}
        likelihood = self._recaller.likelihood
        scored = self._all("Scoring", {("likelihood", *a): partial(likelihood, *a) for a in wanted})
        examples = []
        for situation, own, key, answer in zip(made, spans, keys, answers, strict=True):
            question, drafted = situation.record.question, drafts[key]
            evidence = Evidence(
                question=question,
                passages=situation.passages,
                spans=own,
                draft=drafted["answer"],
                draft_logprob=drafted["logprob"],
                local=local[question],
                memory=memories[question],
                likelihood=scored.get(("likelihood", *answer)),
            )
            examples.append(Example(situation, evidence, torch.tensor(drafted["states"])))
        return examples

    def _all(self, label: str, work: Mapping[Any, Callable[[], Program[Any]]]) -> dict[Any, Any]:
        todo = [key for key in work if self._journal.get(digest(key)) is None]
        results = self._model.run(work[key]() for key in todo)
        for key, result in zip(
            todo, track(results, label, len(work), len(work) - len(todo)), strict=True
        ):
            self._journal.put(digest(key), result)
        return {key: self._journal.get(digest(key)) for key in work}

    def _recall(self, question: str) -> Program[Any]:
        return asdict((yield from self._recaller.recall(question)))

    def _span(self, question: str, passage: str) -> Program[Any]:
        yield []
        return asdict(self._reader.span(question, passage))

    def _draft(self, situation: Situation) -> Program[Any]:
        question, context = situation.record.question, "\n\n".join(situation.passages)
        drafted = yield from draft.draft(
            self._model, self._layer, self._preamble, situation.messages, question, context
        )
        states = drafted.features[: -len(draft.SCALARS)].tolist()
        return {"answer": drafted.answer, "logprob": drafted.logprob, "states": states}

    def _encode(self, question: str) -> Program[Any]:
        yield []
        return self._reader.encode(question).tolist()
