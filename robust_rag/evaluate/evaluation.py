"""One evaluation, from a plan to a folder of results, in one process or several."""

from collections.abc import Sequence
from pathlib import Path

import torch

from robust_rag import background
from robust_rag.data import sources
from robust_rag.data.cases import Case, CaseBuilder
from robust_rag.data.record import Record
from robust_rag.engine.load import load_model
from robust_rag.errors import DataError
from robust_rag.evaluate import cost, held_out, methods, outputs
from robust_rag.evaluate.closeness import closeness
from robust_rag.evaluate.plan import Plan
from robust_rag.evaluate.predictions import Runner
from robust_rag.evaluate.processes import Team
from robust_rag.evaluate.questions import eligible
from robust_rag.evaluate.trial import Bench, Method
from robust_rag.generators import Generator
from robust_rag.generators.local import LocalGenerator
from robust_rag.journal import Journal
from robust_rag.retrieval.dense import Encoder
from robust_rag.retrieval.hits import Retriever
from robust_rag.runtime.pretrained import pick_dtype


def run(
    plan: Plan, out: Path, retriever: Retriever | None = None, server: Generator | None = None
) -> str | None:
    """Returns the Markdown report, in the first process alone."""
    outputs.require_ours(out)
    records = sources.load(plan.data)
    paths = methods.locate(plan.methods)
    with Team(plan.device) as team, Journal(out / outputs.CACHE) as journal:
        lineup = methods.load(_bench(plan, team.device, server), plan.methods, paths)
        encoder = Encoder(plan.embedder, str(team.device))
        cases = team.from_first(lambda: _cases(plan, records, lineup, encoder, retriever))

        def mine(cases: Sequence[Case]) -> list[Case]:
            # A question's cases stay together, since some work depends on the question alone.
            questions = set(team.share(list(dict.fromkeys(c.record.question for c in cases))))
            return [case for case in cases if case.record.question in questions]

        runner = Runner(journal, plan.prompt, plan.max_tokens)
        runner.run(lineup, mine(cases), quiet=not team.first)
        team.wait()
        if not (outcomes := runner.outcomes(lineup, cases)):
            raise DataError(f"Every case of {plan.data} is too long for the model's window.")
        kept = [outcome.case for outcome in outcomes]
        timed = cost.sample(kept, plan.timed)
        cost.measure(runner, lineup, team.share(timed), quiet=not team.first)
        team.wait()
        if not team.first:
            return None
        costs = cost.measured(runner, lineup, timed)
        return outputs.write(out, plan, lineup, outcomes, costs, closeness(kept, encoder))


def _bench(plan: Plan, device: torch.device, server: Generator | None) -> Bench:
    if server:
        background.run(server.load())
        return Bench(server, device, pick_dtype(plan.dtype, device))
    model = load_model(
        plan.model,
        device=device,
        dtype=plan.dtype,
        revision=plan.revision,
        fixed_date=True,
        for_inference=True,
    )
    return Bench.local(LocalGenerator(model))


def _cases(
    plan: Plan,
    records: Sequence[Record],
    lineup: Sequence[Method],
    encoder: Encoder,
    retriever: Retriever | None,
) -> list[Case]:
    trained_on = [name for m in lineup if m.config for name in m.config.recipe.get("data", ())]
    trained_on += [name for m in lineup for name in m.calibrated_on]
    questions, seen = eligible(plan.data, records, plan.split, list(dict.fromkeys(trained_on)))
    generator = lineup[0].bench.generator
    cases = held_out.cases(
        generator,
        questions,
        CaseBuilder(records, encoder, 0, retriever),
        held_out.Seen(seen, encoder),
        plan.scenarios,
    )
    if not cases:
        raise DataError(
            f"No question of {plan.data} fits these scenarios; {len(questions)} were free to test. "
            "The scenario as-given takes any question that training did not see."
        )
    return held_out.with_knowledge(generator, cases)
