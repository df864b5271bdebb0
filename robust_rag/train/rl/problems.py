"""What each step is trained on: questions, each with a context and without."""

import logging
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from robust_rag.answer import Message, Passage
from robust_rag.check.matching import words
from robust_rag.data.cases import Case, CaseBuilder
from robust_rag.data.knowledge import Prober
from robust_rag.data.record import Record
from robust_rag.data.scenario import Scenario
from robust_rag.data.selection import in_order, usable
from robust_rag.errors import DataError
from robust_rag.evaluate.prompts import FEW_WORDS, with_line
from robust_rag.progress import track
from robust_rag.prompts import rag_messages
from robust_rag.train.runs import Run
from robust_rag.train.wordings import any_wording

log = logging.getLogger(__name__)

_OWN_WORDING = 0.5


@dataclass(frozen=True)
class Problem:
    answers: tuple[str, ...]
    true_context: bool
    without_context: list[int]
    with_context: list[int]


def problems(run: Run, steps: int) -> list[list[Problem]]:
    """By step. A longer run begins with the steps of a shorter one."""
    plan = run.recipe.rl
    mix = {scenario: share for scenario, share in sorted(plan.mix.items()) if share}
    source = _Source(run)
    others = [name for name in run.recipe.data if name not in plan.believed_data]
    shares = {source.endless(scenario, others): share for scenario, share in mix.items()}
    for name in plan.believed_data:
        shares[source.endless(Scenario.CORRECT, [name])] = plan.believed[name]
    owed = dict.fromkeys(shares, 0.0)

    def problem() -> Problem:
        # In proportion at every length, so that a share of 1% is neither none nor three.
        for stream, share in shares.items():
            owed[stream] += share / sum(shares.values())
        owed[due := max(owed, key=owed.__getitem__)] -= 1
        return next(due)

    return [
        [problem() for _ in range(plan.questions)] for _ in track(range(steps), "Planning", steps)
    ]


def one_for_each_answer(records: Iterable[Record]) -> Iterator[Record]:
    """A model that guesses "Berlin" for every birthplace seems to know all who were born there.

    Rewarded for each of them against a passage, it learns to say so against true passages too.
    Questions of yes or no are all kept, since they have only two answers.
    """
    seen: set[tuple[str, ...]] = set()
    for record in records:
        answers = {tuple(words(answer)) for answer in record.answers}
        if record.yes_or_no or not answers & seen:
            seen |= answers
            yield record


class _Source:
    """The train splits of the recipe's data."""

    def __init__(self, run: Run) -> None:
        self._run, self._prober = run, Prober(run.generator)
        self._pools = {name: in_order(run.records[name], ["train"]) for name in run.recipe.data}
        self._builders = {
            name: CaseBuilder(pool, run.encoder, run.recipe.seed, run.index)
            for name, pool in self._pools.items()
        }

    def endless(self, scenario: Scenario, data: Sequence[str]) -> Iterator[Problem]:
        """Every question in turn, over and over, with other contexts where there are some."""
        recipe, model = self._run.recipe, self._run.model
        rng = random.Random(f"{recipe.seed} {scenario}")
        questions = [(name, r) for name in data for r in self._questions(name, scenario)]
        log.info(f"{scenario}: {len(questions)} questions.")
        while True:
            found = False
            for name, record in rng.sample(questions, len(questions)):
                if cases := self._builders[name].cases(record, scenario, recipe.false_contexts):
                    problem = self._worded(rng.choice(cases), rng)
                    longest = max(map(len, (problem.with_context, problem.without_context)))
                    if longest + recipe.rl.max_tokens <= model.window:
                        found = True
                        yield problem
            if not found:
                raise DataError(
                    f"No question of {', '.join(data) or 'the data outside rl.believed'} fits the "
                    f"scenario {scenario} and the window of {model.name}. "
                    "Add data, such as `--data starter`, or change rl.mix or rl.believed."
                )

    def _questions(self, name: str, scenario: Scenario) -> Sequence[Record]:
        recipe, pool = self._run.recipe, list(filter(usable, self._pools[name]))
        most = recipe.max_known if scenario.knowledge == "known" else recipe.max_unknown
        if scenario.knowledge == "any":
            return pool
        questions = self._prober.sorted_as(scenario.knowledge, pool)
        if recipe.rl.in_sentences and scenario.knowledge == "known":
            questions = one_for_each_answer(questions)
        return list(islice(questions, most))

    def _worded(self, case: Case, rng: random.Random) -> Problem:
        question, tokenizer = case.record.question, self._run.model.tokenizer
        turns = rag_messages(question, [Passage(text) for text in case.passages])
        if rng.random() > _OWN_WORDING:
            turns = any_wording(question, case.passages, rng)
        plan = self._run.recipe.rl
        if is_instructed := rng.random() < plan.instructed:
            turns = with_line(turns, FEW_WORDS)
        # Memory's replies are taught under the prompt with context too, so they must suit it.
        alone = [Message(role="user", content=question)]
        if is_instructed or not plan.in_sentences:
            alone = with_line([Message(role="user", content=f"Question: {question}")], FEW_WORDS)
        without, within = (tokenizer.prompt(each, thinking=False) for each in (alone, turns))
        return Problem(case.record.answers, case.true_context, without, within)
