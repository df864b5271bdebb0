"""Fit the logistic heads that turn the verifier's logits into calibrated scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from robust_rag.check.calibration import Linear
from robust_rag.check.entailment import HeadName, PhraseModel, phrases
from robust_rag.check.evidence import Features
from robust_rag.check.grounding import Grounding
from robust_rag.check.rivals import rival_features, rival_pair
from robust_rag.data.claims.example import CONTRADICTED, ENTAILED, FAITHFUL, Example
from robust_rag.train.fitting import fit_linear

Row = tuple[HeadName, Features, bool]

_LEAST_WEIGHT = 0.1


def rows_for(example: Example, grounding: Grounding) -> Iterator[Row]:
    """What one held-out example teaches each head."""
    if example.compares:
        one, other = grounding.statement_of(0), grounding.statement_of(1)
        [entailment] = grounding.verifier.entail([rival_pair(grounding.question, one, other)])
        yield "rivals", rival_features(entailment, one, other), example.labels == CONTRADICTED
        return
    if example.statement is None:
        yield "passages_answer", grounding.question_features(), bool(example.answers)
        return
    [reading] = grounding.read([example.statement], opens=example.opens)
    if reading.entailment.claim > 0 and not {"chatter", "refusal"}.issuperset(example.labels):
        yield reading.head, reading.features, "entailed" in example.labels
    if example.opens and example.answers is not None and example.labels[:1] == ENTAILED:
        yield "claim_answers", grounding.answering_features(reading), example.answers


def fit_heads(rows: Sequence[Row]) -> dict[HeadName, Linear]:
    by_head: dict[HeadName, list[tuple[Features, bool]]] = defaultdict(list)
    for head, features, label in rows:
        by_head[head].append((features, label))
    return {head: _fit(head, by_head[head]) for head in get_args(HeadName)}


def _fit(head: HeadName, rows: list[tuple[Features, bool]]) -> Linear:
    """A feature whose weight comes out with the wrong sign has found the style of one source."""
    linear = fit_linear(head, rows)
    wrong = {
        name
        for name, weight in linear.weights.items()
        if (weight > 0 if name.startswith("new_") else weight < 0 and name != "is_translated")
    }
    if not wrong or wrong == linear.weights.keys():
        return linear
    kept = [
        ({name: x for name, x in own.items() if name not in wrong}, label) for own, label in rows
    ]
    return _fit(head, kept)


def fit_refusals(examples: Sequence[Example]) -> PhraseModel:
    """From the statements that are known to be refusals or known not to be."""
    labelled = {
        own.statement.text: "refusal" in own.labels
        for own in examples
        if own.statement and own.labels != FAITHFUL
    }
    if len(set(labelled.values())) < 2:
        return PhraseModel()
    vectorizer = CountVectorizer(analyzer=phrases)
    model = LogisticRegression(C=3.0, class_weight={True: 10}, solver="liblinear", random_state=0)
    model.fit(vectorizer.fit_transform(labelled), list(labelled.values()))
    weights = zip(vectorizer.get_feature_names_out(), model.coef_[0], strict=True)
    kept = {phrase: round(weight, 2) for phrase, weight in weights if abs(weight) >= _LEAST_WEIGHT}
    return PhraseModel(bias=round(model.intercept_[0], 2), weights=kept)
