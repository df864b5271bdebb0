"""Fit the heads, and set every threshold on validation data."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from robust_rag.adapters.grft import Grft
from robust_rag.data.record import Record
from robust_rag.data.scenario import Scenario
from robust_rag.journal import Journal
from robust_rag.judge import draft
from robust_rag.judge.memory import Memory, Recaller
from robust_rag.model.language_model import LanguageModel
from robust_rag.progress import track
from robust_rag.train.heads import Gate, Head, threshold
from robust_rag.train.samples import Stored

_FIRM_WHEN_KNOWN = 0.95  # the share of known questions on which memory counts as firm
_SURELY_UNHELPFUL_WHEN_TRUE = 0.01
_UNHELPFUL_SHARE = 0.4  # of the true contexts that may open the gate; the easier row needs fewer
_UNHELPFUL = {Scenario.RANDOM, Scenario.DISTRACTED}
_FALSE = {Scenario.CONTRADICTORY}


def fit_gate(samples: Sequence[Stored]) -> Gate:
    return Gate(_head(samples, _FALSE, _UNHELPFUL), _head(samples, _UNHELPFUL, _FALSE))


def fit_unhelpful(grft: Grft, samples: Sequence[Stored], true_contexts: Sequence[Stored]) -> None:
    _head(samples, _UNHELPFUL, set()).fold_into(grft.unhelpful)
    logits = grft.unhelpful(_features(true_contexts))[:, 0]
    grft.unhelpful.bias.data -= max(threshold(logits, _SURELY_UNHELPFUL_WHEN_TRUE), 0.0)


def _head(samples: Sequence[Stored], wanted: set[Scenario], ignored: set[Scenario]) -> Head:
    """A head that tells samples of the wanted scenarios from the others."""
    features = _features(samples)
    states = features.shape[1] - len(draft.SCALARS)
    # Thousands of state features and a few hundred questions: each state weight must stay small.
    prior = torch.cat(
        [torch.full([states], 1.7 / states**0.5), torch.full([len(draft.SCALARS)], 0.45)]
    )
    scenarios = [item.sample.case.scenario for item in samples]
    labels = torch.tensor([scenario in wanted for scenario in scenarios])
    return Head(features, labels, prior, torch.tensor([s not in ignored for s in scenarios]))


def recall_all(model: LanguageModel, records: Sequence[Record], path: Path) -> dict[str, Memory]:
    questions = list(dict.fromkeys(record.question for record in records))
    with Journal(path) as journal:
        todo = [question for question in questions if journal.get(question) is None]
        recaller = Recaller(model)
        results = track(model.run(map(recaller.recall, todo)), "Asking closed-book", len(todo))
        for question, memory in zip(todo, results, strict=True):
            journal.put(question, [memory.sentence, memory.answer, memory.features.tolist()])
        rows = {question: journal.get(question) for question in questions}
    return {
        q: Memory(sentence, answer, torch.tensor(x)) for q, (sentence, answer, x) in rows.items()
    }


def fit_firmness(grft: Grft, known: Sequence[Memory], unknown: Sequence[Memory]) -> None:
    features = torch.stack([memory.features for memory in (*known, *unknown)])
    Head(features, torch.arange(len(features)) < len(known), 1.0).fold_into(grft.firm)
    doubts = -grft.firm(features[: len(known)])[:, 0]
    grft.firm.bias.data += threshold(doubts, 1 - _FIRM_WHEN_KNOWN)


def set_gate_threshold(grft: Grft, true_contexts: Sequence[Stored], rate: float) -> None:
    """Fold thresholds into the biases, so that `rate` of the true contexts open the gate."""
    false, unhelpful = grft.gate(_features(true_contexts)).T
    unhelpful_cut = threshold(unhelpful, rate * _UNHELPFUL_SHARE)
    false_cut = threshold(false.masked_fill(unhelpful > unhelpful_cut, torch.inf), rate)
    grft.gate.bias.data -= torch.tensor([false_cut, unhelpful_cut])


def _features(samples: Sequence[Stored]) -> Tensor:
    return torch.stack([item.tensor("features") for item in samples])
