"""The held-out figures that a trainer prints, and puts in its model card."""

from collections import Counter
from collections.abc import Sequence

from robust_rag.adapters.store import Adapter, Weights
from robust_rag.data.cases import Case, CaseBuilder
from robust_rag.data.scenario import Scenario
from robust_rag.evaluate import held_out, methods
from robust_rag.evaluate.measures import score
from robust_rag.evaluate.plan import MAX_TOKENS
from robust_rag.evaluate.predictions import Runner
from robust_rag.evaluate.questions import eligible
from robust_rag.evaluate.report import score_tables
from robust_rag.evaluate.trial import Bench, Method
from robust_rag.journal import Journal
from robust_rag.train.runs import Run

_NONE = "This run measured nothing. `robust-rag eval` does, on questions that training did not see."
_KNOWN = (Scenario.CONTRADICTORY, Scenario.RANDOM, Scenario.DISTRACTED, Scenario.MATCHED)


class Closing:
    """Make it while the model's weights are still the base's."""

    def __init__(self, run: Run) -> None:
        self._run, self._bench = run, Bench.local(run.generator)
        self._plain = methods.untrained("plain", self._bench)
        self._cases = _cases(run)

    def of_grft(self, adapter: Adapter) -> str:
        paper = [methods.of_grft(name, self._bench, adapter) for name in ("grft", "grft-requery")]
        return (
            self.figures([*paper, methods.of_judge(self._bench, adapter)]) if self._cases else _NONE
        )

    def of_judge(self, weights: Weights) -> str:
        return self.figures([methods.of_judge(self._bench, weights)]) if self._cases else _NONE

    def figures(self, trained: Sequence[Method]) -> str:
        """Beside plain RAG, whose replies are kept from the first call on."""
        lineup, cases = [self._plain, *trained], self._cases
        if not cases:
            return _NONE
        counts = Counter(
            source for source, _ in {(c.record.source, c.record.question) for c in cases}
        )
        parts = [
            f"Questions: {', '.join(f'{n} from {name}' for name, n in sorted(counts.items()))}. "
            f"Percent, with 95% intervals; greedy replies of up to {MAX_TOKENS} tokens."
        ]
        with Journal(self._run.work / "answers.sqlite") as journal:
            for prompt in self._run.recipe.test_prompts:
                runner = Runner(journal, prompt, MAX_TOKENS)
                runner.run(lineup, cases)
                tables = score_tables(score(runner.outcomes(lineup, cases)), 4)
                parts.append(f"### With the {prompt} prompt\n\n{tables}")
        return "\n\n".join(parts)


def _cases(run: Run) -> list[Case]:
    recipe, cases = run.recipe, []
    wanted = dict.fromkeys(_KNOWN, recipe.test_known) | {Scenario.HELPFUL: recipe.test_unknown}
    trained_on = [*recipe.data, *(name for name in recipe.calibrated_on if name in run.records)]
    for name in recipe.test_data or recipe.data:
        questions, seen = eligible(name, run.records[name], "test", trained_on)
        builder = CaseBuilder(run.records[name], run.encoder, 0, run.index)
        cases += held_out.cases(
            run.generator, questions, builder, held_out.Seen(seen, run.encoder), wanted
        )
    return cases
