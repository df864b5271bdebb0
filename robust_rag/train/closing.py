"""The held-out figures that a trainer prints, and puts in its model card."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from robust_rag.adapters.store import Adapter, Weights
from robust_rag.data.cases import Case, CaseBuilder
from robust_rag.data.scenario import Scenario
from robust_rag.evaluate import held_out, methods
from robust_rag.evaluate.measures import score
from robust_rag.evaluate.plan import MAX_TOKENS
from robust_rag.evaluate.predictions import Runner
from robust_rag.evaluate.questions import eligible
from robust_rag.evaluate.report import escaped, score_tables
from robust_rag.evaluate.trial import Bench, Method
from robust_rag.journal import Journal
from robust_rag.train.runs import Run

log = logging.getLogger(__name__)

_NONE = "This run measured nothing. `robust-rag eval` does, on questions that training did not see."


class Closing:
    """Make it while the model's weights are still the base's."""

    def __init__(self, run: Run) -> None:
        self._run, self._bench = run, Bench.local(run.generator)
        self._plain = methods.untrained("plain", self._bench)
        drawing = cache(partial(_drawing_from, run))  # several tests may share a data set
        every = {
            title: [case for name in test.data for case in drawing(name)(test.scenarios)]
            for title, test in run.recipe.held_out_tests.items()
        }
        for title in (title for title in run.recipe.tests if not every[title]):
            log.warning(f"No question fits the test {title!r}.")
        self._tests = {title: cases for title, cases in every.items() if cases}

    def of_grft(self, adapter: Adapter, with_paper_gate: Adapter | None) -> str:
        if not self._tests:
            return _NONE
        names = ("grft", "grft-requery")
        lineup = [methods.of_grft(name, self._bench, adapter) for name in names]
        if with_paper_gate:
            rivals = (methods.of_grft(name, self._bench, with_paper_gate) for name in names)
            lineup += (replace(rival, label=f"{rival.name}, the paper's gate") for rival in rivals)
        if adapter.config.judge:
            lineup.append(methods.of_judge(self._bench, adapter))
        return self.figures(lineup)

    def of_judge(self, weights: Weights) -> str:
        return self.figures([methods.of_judge(self._bench, weights)]) if self._tests else _NONE

    def figures(self, trained: Sequence[Method]) -> str:
        """Beside plain RAG, whose replies are kept from the first call on."""
        if not self._tests:
            return _NONE
        lineup = [self._plain, *trained]
        parts = [f"Percent, with 95% intervals; greedy replies of up to {MAX_TOKENS} tokens."]
        with Journal(self._run.work / "answers.sqlite") as journal:
            for title, cases in self._tests.items():
                for prompt in self._run.recipe.test_prompts:
                    runner = Runner(journal, prompt, MAX_TOKENS)
                    runner.run(lineup, cases)
                    parts += [
                        f"### {escaped(title)}, with the {prompt} prompt",
                        f"Questions: {_sources_of(cases)}.",
                        score_tables(score(runner.outcomes(lineup, cases)), 4),
                    ]
        return "\n\n".join(parts)


def _drawing_from(run: Run, name: str) -> Callable[[Mapping[Scenario, int]], list[Case]]:
    """Gives held-out cases of one data set, for the most that is wanted of each scenario."""
    recipe = run.recipe
    trained_on = [*recipe.data, *(other for other in recipe.calibrated_on if other in run.records)]
    questions, trained = eligible(name, run.records[name], "test", trained_on)
    builder = CaseBuilder(run.records[name], run.encoder, 0, run.index)
    seen = held_out.Seen(trained, run.encoder)
    return partial(held_out.cases, run.generator, questions, builder, seen)


def _sources_of(cases: Sequence[Case]) -> str:
    questions = {(case.record.source, case.record.question) for case in cases}
    counts = Counter(source for source, _ in questions)
    return ", ".join(f"{n} from {name}" for name, n in sorted(counts.items()))
