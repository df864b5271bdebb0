"""Gather a model's evidence on labelled situations. Each piece is kept as it arrives."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch

from robust_rag import background, resuming
from robust_rag.check import closed_book, short_answers
from robust_rag.check.calibration import Probe
from robust_rag.check.context import CHECK_TOKENS
from robust_rag.check.evidence import Draft, Evidence, Memory, Span
from robust_rag.check.matching import mentions
from robust_rag.data.cases import CaseBuilder
from robust_rag.data.record import Record
from robust_rag.data.selection import in_order, usable
from robust_rag.encoders.extractor import AnswerExtractor
from robust_rag.errors import DataError
from robust_rag.evaluate.reuse import reusing_session
from robust_rag.generators import Capabilities, Completion
from robust_rag.grft import drafting
from robust_rag.journal import Journal, digest
from robust_rag.progress import track
from robust_rag.train.fitting import Example
from robust_rag.train.privacy import fit_privacy, labelled_questions
from robust_rag.train.runs import Run
from robust_rag.train.situations import Situation, situations

log = logging.getLogger(__name__)

_FEWEST = 20  # questions that the model gets right closed-book, and wrong


@dataclass(frozen=True)
class _Recalled:
    memory: Memory
    quiz_answer: str | None


def gather(
    run: Run, levels: Sequence[Capabilities], layer: int | None = None
) -> tuple[dict[Capabilities, list[Example]], Probe]:
    """The same situations with each level's evidence, and the probe for private questions.

    The first level decides which questions are known. With a layer, its states are kept too.
    """
    with (
        Journal(run.work / "judge.sqlite") as journal,
        Journal(run.work.parent / "extractor.sqlite") as for_all_models,
    ):
        return _Gatherer(run, levels, layer, journal, for_all_models).gather()


class _Gatherer:
    def __init__(
        self,
        run: Run,
        levels: Sequence[Capabilities],
        layer: int | None,
        journal: Journal,
        for_all_models: Journal,
    ) -> None:
        self._run, self._generator = run, run.generator
        self._levels, self._layer = levels, layer
        self._journal, self._for_all_models = journal, for_all_models
        model = run.model
        self._extractor = AnswerExtractor(run.recipe.reader, model.network.device, model.dtype)

    def gather(self) -> tuple[dict[Capabilities, list[Example]], Probe]:
        sizes = self._run.recipe.calibrated_on
        chosen = {name: self._questions(name, most) for name, most in sizes.items()}
        questions = {record.question: record for records in chosen.values() for record in records}
        recalled = self._memories(list(questions))
        known = self._known(questions, recalled)
        made = [s for name, own in chosen.items() for s in self._situations(name, own, known)]

        labels = labelled_questions()
        encodings = self._encodings([*labels, *questions])
        probe, private_logits = fit_privacy(labels, encodings)
        spans, drafts = self._spans(made), self._drafts(made)
        logprobs = self._answer_logprobs(made, spans)

        def example(index: int, level: Capabilities) -> Example:
            situation = made[index]
            question = situation.record.question
            evidence = Evidence(
                question=question,
                passages=situation.passages,
                spans=spans[index],
                private_logit=private_logits[question],
                draft=drafts[index] if level.prefill else None,
                memory=recalled[question][level].memory,
                context_answer_logprob=logprobs[index] if level.scoring else None,
            )
            quiz_answer = recalled[question][level].quiz_answer
            return Example(self._run.recipe.model, situation, evidence, quiz_answer)

        indexes = range(len(made))
        return {level: [example(i, level) for i in indexes] for level in self._levels}, probe

    def _questions(self, name: str, most: int) -> list[Record]:
        records = in_order(self._run.records[name], ["train", "validation"])
        return [record for record in records if usable(record) and not record.yes_or_no][:most]

    def _memories(self, questions: Sequence[str]) -> dict[str, dict[Capabilities, _Recalled]]:
        """Completions are kept, not features, so that the levels can share them."""
        kept = {
            question: {
                key: Completion(**fields)
                for key, fields in (
                    self._journal.get(digest("closed-book", question)) or {}
                ).items()
            }
            for question in questions
        }

        async def ask(question: str) -> dict[Capabilities, _Recalled]:
            found = {}
            with closing(reusing_session(self._generator, kept[question])) as session:
                for level in self._levels:
                    memory = await closed_book.Recall(
                        session, question, level, self._extractor
                    ).memory()
                    quiz = await session.complete(closed_book.quiz_prompt(question, level))
                    found[level] = _Recalled(memory, short_answers.short_answer_in(quiz))
            return found

        asked = background.in_order(
            (partial(ask, q) for q in questions), self._generator.batch_size
        )
        recalled = {}
        tracked = track(asked, "Asking closed-book", len(questions))
        for question, found in zip(questions, tracked, strict=True):
            completions = {key: asdict(completion) for key, completion in kept[question].items()}
            self._journal.put(digest("closed-book", question), completions)
            recalled[question] = found
        return recalled

    def _known(
        self, questions: Mapping[str, Record], recalled: Mapping[str, dict[Capabilities, _Recalled]]
    ) -> set[str]:
        known = {
            question
            for question, record in questions.items()
            if mentions(recalled[question][self._levels[0]].memory.answer or "", record.answers)
        }
        log.info(f"Calibrating on {len(questions)} questions, {len(known)} of them known.")
        if min(len(known), len(questions) - len(known)) < _FEWEST:
            raise DataError(
                f"Too few questions to calibrate on: {self._generator.name} gets {len(known)} "
                f"right closed-book and {len(questions) - len(known)} wrong, and each needs "
                f"{_FEWEST}. Add to judge_data, or set it to {{}} to keep the general calibration."
            )
        return known

    def _situations(self, name: str, records: Sequence[Record], known: set[str]) -> list[Situation]:
        run, room = self._run, self._generator.window - CHECK_TOKENS
        pool = [record for record in run.records[name] if record.split != "test"]
        builder = CaseBuilder(pool, run.encoder, run.recipe.seed, run.index)
        made = (situations(r, builder, run.recipe.seed, known=r.question in known) for r in records)
        count = self._generator.count_tokens
        return [
            situation for some in made for situation in some if count(situation.messages) <= room
        ]

    def _encodings(self, questions: Sequence[str]) -> dict[str, torch.Tensor]:
        async def encode(question: str) -> Any:
            return (await background.compute(partial(self._extractor.encode, question))).tolist()

        reader = self._run.recipe.reader
        work = {(reader, question): partial(encode, question) for question in questions}
        encoded = self._all("Encoding", work, self._for_all_models)
        return {question: torch.tensor(vector) for (_, question), vector in encoded.items()}

    def _spans(self, made: Sequence[Situation]) -> list[list[Span]]:
        async def span(question: str, text: str) -> Any:
            return asdict(await background.compute(partial(self._extractor.span, question, text)))

        reader = self._run.recipe.reader
        pairs = [(s.record.question, passage) for s in made for passage in s.passages]
        work = {(reader, *pair): partial(span, *pair) for pair in pairs}
        read = self._all("Reading passages", work, self._for_all_models)
        return [[Span(**read[reader, s.record.question, p]) for p in s.passages] for s in made]

    def _drafts(self, made: Sequence[Situation]) -> list[Draft]:
        keys = [("draft", digest(situation.messages), self._layer) for situation in made]
        work = {key: partial(self._draft, s) for key, s in zip(keys, made, strict=True)}
        drafts = self._all("Drafting", work, self._journal)
        return [
            Draft(own["answer"], own["logprob"], torch.tensor(own["states"]).numpy())
            for own in map(drafts.__getitem__, keys)
        ]

    async def _draft(self, situation: Situation) -> Any:
        question, context = situation.record.question, "\n\n".join(situation.passages)
        states = []
        with closing(self._generator.session()) as session:
            if self._layer is None:
                completion = await session.complete(short_answers.draft_prompt(situation.messages))
            else:
                traced = await session.run(
                    drafting.trace(
                        self._generator, self._layer, situation.messages, question, context
                    )
                )
                completion = traced.completion
                states = traced.features[: -len(drafting.SCALARS)].tolist()
        answer = short_answers.short_answer_in(completion)
        return {"answer": answer, "logprob": min(completion.logprobs), "states": states}

    def _answer_logprobs(
        self, made: Sequence[Situation], spans: Sequence[Sequence[Span]]
    ) -> list[float | None]:
        """The best span stands in for the context's answer, since no head is fitted yet."""

        async def score(question: str, answer: str) -> float:
            with closing(self._generator.session()) as session:
                return await closed_book.answer_logprob(session, question, answer)

        keys = [
            ("likelihood", situation.record.question, max(own, key=lambda span: span.margin).text)
            for situation, own in zip(made, spans, strict=True)
        ]
        wanted = any(level.scoring for level in self._levels)
        work = {key: partial(score, *key[1:]) for key in keys if wanted and key[2]}
        scored = self._all("Scoring", work, self._journal)
        return list(map(scored.get, keys))

    def _all(
        self, label: str, work: Mapping[Any, resuming.Work], journal: Journal
    ) -> dict[Any, Any]:
        """The keys of `work` are any JSON values."""
        by_digest = {digest(key): piece for key, piece in work.items()}
        found = resuming.results(journal, by_digest, self._generator.batch_size, label)
        return {key: found[digest(key)] for key in work}
