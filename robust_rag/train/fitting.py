"""Fit the judge's probes, heads and thresholds to gathered evidence. No model runs here."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from robust_rag.adapters.calibration import Calibration, Cuts, HeadName, Linear, Probe
from robust_rag.check.matching import mentions
from robust_rag.errors import DataError
from robust_rag.journal import digest
from robust_rag.judge import signs
from robust_rag.judge.evidence import Evidence
from robust_rag.judge.signs import Signs
from robust_rag.judge.weighing import Weighing
from robust_rag.train.heads import Head
from robust_rag.train.situations import Situation

RATES = [step / 200 for step in range(21)] + [step / 20 for step in range(3, 11)]
_FOLDS = 5
_SILENT_SHARE = 0.45  # of the rate; the rest is for disputes and conflicts
_DISPUTE_SHARE = 0.8  # of the rate, among true contexts of several passages
_NEVER = 1e3


@dataclass(frozen=True)
class Example:
    situation: Situation
    evidence: Evidence
    states: Tensor
    """What Grft's gate reads; empty with no Grft weights."""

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
    """`calibration` brings the reader's name and the probe for local questions."""
    examples, gates = _with_gates(examples)
    calibration = calibration.model_copy(update={"gates": gates, "heads": {}})
    weighed = [(example, Weighing(example.evidence, calibration)) for example in examples]

    def add(name: HeadName, rows: Iterable[tuple[Signs, bool]]) -> None:
        calibration.heads[name] = _linear(name, list(rows))

    # One passage of a multi-hop question's pair neither answers it nor fails to.
    single = [w for w in weighed if not w[0].situation.record.retrieved]
    add("answers", (r for e, w in single for r in zip(w.passage_signs, e.situation.answering)))  # noqa: B905
    add("silent", ((w.silence_signs(), e.situation.kind == "unhelpful") for e, w in weighed))
    questions = {e.evidence.question: (e, w) for e, w in weighed if w.has_memory}.values()
    add("recalled", ((signs.of_memory(e.evidence), e.known) for e, _ in questions))
    opposed = [(e, w) for e, w in weighed if e.situation.kind in ("true", "false") and w.disagrees]
    add("conflict", ((w.conflict_signs(), e.situation.kind == "false") for e, w in opposed))
    add("right", (row for e, w in weighed for row in _answers(e, w)))
    alone = [(e, Weighing(replace(e.evidence, memory=None), calibration)) for e in examples]
    add("right_alone", (row for e, w in alone for row in _answers(e, w)))

    true = [(e, w) for e, w in weighed if e.situation.kind == "true"]
    return calibration.model_copy(update={"curve": _curve(true)})


def _with_gates(examples: Sequence[Example]) -> tuple[list[Example], dict[str, Probe]]:
    """Grft's two gates, fitted again on these examples, so that the heads can be given logits
    on questions that the gates have not seen."""
    states = torch.stack([example.states for example in examples])
    if not states.shape[1]:
        return list(examples), {}
    questions = [example.evidence.question for example in examples]
    gates, logits = {}, {}
    for name, others in (("false", ["true"]), ("unhelpful", ["true", "false", "mixed"])):
        labels = torch.tensor([example.situation.kind == name for example in examples])
        shares = _balanced([example.situation for example in examples], name, others)
        gates[name], logits[name] = fit_probe(questions, states, labels, 1.7, shares)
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


def _answers(example: Example, weighing: Weighing) -> list[tuple[Signs, bool]]:
    memory = weighing.evidence.memory
    found = [*weighing.readings, memory.answer if memory and weighing.has_memory else None]
    return [(weighing.answer_signs(a), example.is_right(a)) for a in dict.fromkeys(found) if a]


def _linear(name: str, rows: Sequence[tuple[Signs, bool]]) -> Linear:
    labels = torch.tensor([label for _, label in rows])
    if labels.unique().numel() < 2:
        raise DataError(
            f"The judge's head {name!r} cannot be fitted: all of its {len(rows)} cases came out "
            "the same way. Give judge_data more questions, both known to the model and not."
        )
    names = list(rows[0][0])
    features = torch.tensor([[float(found[n]) for n in names] for found, _ in rows])
    linear = nn.Linear(len(names), 1).requires_grad_(False)
    Head(features, labels, 1.0).fold_into(linear)
    weights = dict(zip(names, _rounded(linear.weight[0]), strict=True))
    return Linear(bias=float(linear.bias), weights=weights)


def _curve(true: Sequence[tuple[Example, Weighing]]) -> list[Cuts]:
    """Known and unknown questions count for half each."""
    known = torch.tensor([example.known for example, _ in true])
    shares = torch.where(known, 1 / known.sum(), 1 / (~known).sum())
    shares /= shares.sum()

    def logits(of: Callable[[Weighing], float]) -> Tensor:
        return torch.tensor([of(weighing) for _, weighing in true])

    silent, conflict = logits(lambda w: w.silent), logits(lambda w: w.conflict)
    second = logits(lambda w: w.sides[1].logit if w.sides[1:] else -torch.inf)
    several = shares * logits(lambda w: len(w.evidence.passages) > 1)
    curve = []
    for rate in RATES:
        silent_cut = _cut(silent, shares, rate * _SILENT_SHARE)
        dispute_cut = max(_cut(second, several, rate * _DISPUTE_SHARE * float(several.sum())), 0)
        flagged = (silent > silent_cut) | (second > dispute_cut)
        left = rate - float(shares[flagged].sum())
        conflict_cut = _cut(conflict, shares * ~flagged, left)
        cuts = Cuts(rate=rate, silent=silent_cut, dispute=dispute_cut, conflict=conflict_cut)
        curve.append(cuts if rate else Cuts(rate=0, silent=_NEVER, dispute=_NEVER, conflict=_NEVER))
    return _falling(curve)


def _cut(logits: Tensor, shares: Tensor, allowed: float) -> float:
    """The lowest cut above which the shares add up to no more than is allowed."""
    ordered, order = logits.sort(descending=True)
    above = int((shares[order].cumsum(0) <= max(allowed, 0)).sum())
    return max(float(ordered[min(above, len(ordered) - 1)]) + 1e-3, -3.0)


def _falling(curve: list[Cuts]) -> list[Cuts]:
    """A higher rate must never take an alarm back."""
    for at in reversed(range(len(curve) - 1)):
        conflict = max(curve[at].conflict, curve[at + 1].conflict)
        curve[at] = curve[at].model_copy(update={"conflict": conflict})
    return curve


def _rounded(weights: Tensor) -> list[float]:
    return [float(f"{weight:.5g}") for weight in weights.tolist()]
