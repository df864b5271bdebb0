"""Fit the judge's probes, heads and thresholds to gathered evidence. No model runs here."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from robust_rag.check import features
from robust_rag.check.calibration import Calibration, HeadName, Linear, Probe, Thresholds
from robust_rag.check.context import SURELY_PRIVATE
from robust_rag.check.evidence import Evidence, Features, Memory
from robust_rag.check.matching import mentions
from robust_rag.check.scores import Scores
from robust_rag.errors import DataError
from robust_rag.journal import digest
from robust_rag.train.heads import STATES_PRIOR, Head
from robust_rag.train.situations import Situation

RATES = [step / 200 for step in range(1, 21)] + [step / 20 for step in range(3, 11)]
_FOLDS = 5
_NO_ANSWER_SHARE = 0.45  # of the rate; the rest is for disputes and conflicts
_DISPUTE_SHARE = 0.8  # of the rate, among true contexts of several passages
_NEVER = 1e3


@dataclass(frozen=True)
class Example:
    model: str
    situation: Situation
    evidence: Evidence
    """All of it, even where the check would have stopped asking."""
    quiz_answer: str | None
    """Memory's first answer."""

    def is_right(self, answer: str | None) -> bool:
        return mentions(answer or "", self.situation.record.answers)

    @property
    def known(self) -> bool:
        return bool(self.evidence.memory and self.is_right(self.evidence.memory.answer))


def fit_probe(
    questions: Sequence[str],
    states: Tensor,
    labels: Tensor,
    spread: float,
    shares: Tensor | None = None,
) -> tuple[Probe, Tensor]:
    """With each sample's logit from a probe that never saw its question.

    `spread` is the size that a logit is expected to have, and `shares` how much each sample counts.
    """
    counted = torch.ones_like(labels) if shares is None else shares > 0

    def fitted(seen: Tensor) -> nn.Linear:
        linear = nn.Linear(states.shape[1], 1).requires_grad_(False)
        Head(states, labels, spread / states.shape[1] ** 0.5, seen, shares).fold_into(linear)
        return linear

    folds = torch.tensor([int(digest(question), 16) % _FOLDS for question in questions])
    logits = torch.zeros(len(labels))
    for fold in range(_FOLDS):
        logits[folds == fold] = fitted(counted & (folds != fold))(states[folds == fold])[:, 0]
    whole = fitted(counted)
    return Probe(bias=float(whole.bias), weights=_rounded(whole.weight[0])), logits


def fit(examples: Sequence[Example], calibration: Calibration) -> Calibration:
    """`calibration` says which evidence is gathered, and brings the probe for private questions."""
    examples, gates = _with_gates(examples)
    calibration = calibration.model_copy(update={"gates": gates, "heads": {}})
    scored = [(example, Scores(example.evidence, calibration)) for example in examples]

    def add(name: HeadName, rows: Iterable[tuple[Features, bool]]) -> None:
        calibration.heads[name] = fit_linear(name, list(rows))

    # One passage of a multi-hop question's pair neither answers it nor fails to.
    single = [(e, s) for e, s in scored if not e.situation.record.retrieved]
    per_passage = (zip(s.passage_features, e.situation.answering, strict=True) for e, s in single)
    add("passage_answers", chain.from_iterable(per_passage))
    add("no_answer", ((s.no_answer_features(), e.situation.kind == "unhelpful") for e, s in scored))
    asked = {(e.model, e.evidence.question): e for e, s in scored if s.has_memory}.values()
    add("memory_correct", ((features.for_memory(e.evidence), e.known) for e in asked))

    served = [(example, stopped_early(example, scores)) for example, scores in scored]
    opposed = [(e, s) for e, s in served if s.memory_differs and _tests_conflict(e)]
    add("conflict", ((s.conflict_features(), e.situation.kind == "false") for e, s in opposed))
    add("answer_correct", (row for e, s in served for row in _answers(e, s)))
    alone = [(e, Scores(replace(e.evidence, memory=None), calibration)) for e in examples]
    add("answer_correct_without_memory", (row for e, s in alone for row in _answers(e, s)))

    true = [(e, unless_private(s)) for e, s in served if e.situation.kind == "true"]
    return calibration.model_copy(update={"curve": _curve(true)})


def stopped_early(example: Example, scores: Scores) -> Scores:
    """With memory's first answer alone, where the check would have asked no more."""
    if scores.calibration.stops_early and scores.is_confirmed_by(example.quiz_answer):
        memory = Memory("", example.quiz_answer, {})
        return Scores(replace(scores.evidence, memory=memory), scores.calibration)
    return scores


def unless_private(scores: Scores) -> Scores:
    """Without memory, where the check would not have asked it."""
    if scores.evidence.private_logit >= SURELY_PRIVATE:
        return Scores(replace(scores.evidence, memory=None), scores.calibration)
    return scores


def _tests_conflict(example: Example) -> bool:
    """Whether just one of the context and memory is right."""
    kind = example.situation.kind
    return kind == "true" or (kind == "false" and example.known)


def _with_gates(examples: Sequence[Example]) -> tuple[list[Example], dict[str, Probe]]:
    """Grft's two gates, fitted again on these examples, so that the heads can be given logits
    on questions that the gates have not seen."""
    drafts = (example.evidence.draft for example in examples)
    states = torch.tensor(np.array([draft.states for draft in drafts if draft]))
    if not states.numel():
        return list(examples), {}
    questions = [example.evidence.question for example in examples]
    gates, logits = {}, {}
    for name, others in (("false", ["true"]), ("unhelpful", ["true", "false", "mixed"])):
        labels = torch.tensor([example.situation.kind == name for example in examples])
        shares = _balanced([example.situation for example in examples], name, others)
        gates[name], logits[name] = fit_probe(questions, states, labels, STATES_PRIOR, shares)
    return [
        replace(e, evidence=replace(e.evidence, gates={n: float(x[i]) for n, x in logits.items()}))
        for i, e in enumerate(examples)
    ], gates


def _balanced(situations: Sequence[Situation], kind: str, others: Sequence[str]) -> Tensor:
    """Within each source both labels count alike. Otherwise a gate learns to tell the sources
    apart, and raises alarms on any that resembles the one with the most false contexts."""
    groups = [
        (s.record.source, s.kind == kind) if s.kind in (kind, *others) else None for s in situations
    ]
    sizes = Counter(groups)
    return torch.tensor(
        [min(sizes[g[0], True], sizes[g[0], False]) / sizes[g] if g else 0.0 for g in groups]
    )


def _answers(example: Example, scores: Scores) -> list[tuple[Features, bool]]:
    memory = scores.evidence.memory
    answers = [*scores.proposed_answers, memory.answer if memory and scores.has_memory else None]
    return [(scores.answer_features(a), example.is_right(a)) for a in dict.fromkeys(answers) if a]


def fit_linear(name: str, rows: Sequence[tuple[Features, bool]]) -> Linear:
    labels = torch.tensor([label for _, label in rows])
    if labels.unique().numel() < 2:
        raise DataError(
            f"The judge's head {name!r} cannot be fitted: all of its {len(rows)} cases came out "
            "the same way. Give judge_data more questions, both known to the model and not."
        )
    names = list(rows[0][0])
    inputs = torch.tensor([[float(found[n]) for n in names] for found, _ in rows])
    linear = nn.Linear(len(names), 1).requires_grad_(False)
    Head(inputs, labels, 1.0).fold_into(linear)
    weights = dict(zip(names, _rounded(linear.weight[0]), strict=True))
    return Linear(bias=float(linear.bias), weights=weights)


def _curve(true: Sequence[tuple[Example, Scores]]) -> list[Thresholds]:
    """Each model counts alike, and its known and unknown questions for half each."""
    groups = [(example.model, example.known) for example, _ in true]
    sizes = Counter(groups)
    shares = torch.tensor([1 / sizes[group] / len(sizes) for group in groups])

    def logits(of: Callable[[Scores], float]) -> Tensor:
        return torch.tensor([of(scores) for _, scores in true])

    no_answer = logits(lambda scores: scores.no_answer_logit)
    conflict = logits(lambda scores: scores.conflict_logit)
    second = logits(lambda s: s.candidates[1].logit if s.candidates[1:] else -torch.inf)
    several = shares * logits(lambda scores: len(scores.evidence.passages) > 1)
    curve = [Thresholds(rate=0, no_answer=_NEVER, dispute=_NEVER, conflict=_NEVER)]
    for rate in RATES:
        no_answer_cut = _cut(no_answer, shares, rate * _NO_ANSWER_SHARE)
        dispute_cut = max(_cut(second, several, rate * _DISPUTE_SHARE * float(several.sum())), 0)
        flagged = (no_answer > no_answer_cut) | (second > dispute_cut)
        conflict_cut = _cut(conflict, shares * ~flagged, rate - float(shares[flagged].sum()))
        curve.append(
            Thresholds(
                rate=rate, no_answer=no_answer_cut, dispute=dispute_cut, conflict=conflict_cut
            )
        )
    return _falling(curve)


def _cut(logits: Tensor, shares: Tensor, allowed: float) -> float:
    """The lowest cut above which the shares add up to no more than is allowed."""
    ordered, order = logits.sort(descending=True)
    above = int((shares[order].cumsum(0) <= max(allowed, 0)).sum())
    return max(float(ordered[min(above, len(ordered) - 1)]) + 1e-3, -3.0)


def _falling(curve: list[Thresholds]) -> list[Thresholds]:
    """A higher rate must never take an alarm back."""
    for at in reversed(range(len(curve) - 1)):
        conflict = max(curve[at].conflict, curve[at + 1].conflict)
        curve[at] = curve[at].model_copy(update={"conflict": conflict})
    return curve


def _rounded(weights: Tensor) -> list[float]:
    return [float(f"{weight:.5g}") for weight in weights.tolist()]
