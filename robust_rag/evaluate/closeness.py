"""How near to their questions the passages are, by the cosine of their embeddings."""

from collections.abc import Sequence

from robust_rag.data.cases import Case
from robust_rag.data.scenario import Scenario
from robust_rag.evaluate import estimates
from robust_rag.evaluate.estimates import Estimate
from robust_rag.retrieval.dense import Encoder


def closeness(cases: Sequence[Case], encoder: Encoder) -> dict[str, Estimate]:
    if not any(case.scenario is Scenario.DISTRACTED for case in cases):
        return {}
    cosines: dict[str, dict[str, float]] = {}
    for scenario in (Scenario.RANDOM, Scenario.DISTRACTED, Scenario.MATCHED):
        if column := [case for case in cases if case.scenario is scenario]:
            questions = [case.record.question for case in column]
            products = encoder(questions) * encoder([case.passages[0] for case in column])
            cosines[scenario] = dict(zip(questions, products.sum(1).tolist(), strict=True))
    near, far = cosines.get(Scenario.DISTRACTED, {}), cosines.get(Scenario.RANDOM, {})
    cosines["distracted minus random"] = {q: near[q] - far[q] for q in near if q in far}
    return {name: estimates.mean([*values.values()]) for name, values in cosines.items() if values}
