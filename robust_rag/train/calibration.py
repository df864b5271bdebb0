"""Fit the two heads that the reply rules use, and set every threshold on validation data."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from robust_rag.adapters.grft import Grft
from robust_rag.answer import Verdict
from robust_rag.data.record import Record
from robust_rag.data.scenarios import Scenario
from robust_rag.journal import Journal
from robust_rag.judge import draft, rules
from robust_rag.judge.memory import Memory, Recaller
from robust_rag.judge.protocol import Claim
from robust_rag.model.language_model import LanguageModel
from robust_rag.progress import track
from robust_rag.train.heads import Head, threshold
from robust_rag.train.samples import Stored

_FIRM_WHEN_KNOWN = 0.95  # the share of known questions on which memory counts as firm
_SURELY_UNHELPFUL_WHEN_TRUE = 0.01
_MOST_REQUERIED = 0.5  # of true contexts; each costs a closed-book answer


def context_head(samples: Sequence[Stored], scenarios: set[Scenario]) -> Head:
    """A head that tells samples of these scenarios from the others."""
    features = _features(samples)
    states = features.shape[1] - len(draft.SCALARS)
    # Thousands of state features and a few hundred questions: each state weight must stay small.
    prior = torch.cat(
        [torch.full([states], 1.7 / states**0.5), torch.full([len(draft.SCALARS)], 0.45)]
    )
    return Head(
        features, torch.tensor([s.sample.case.scenario in scenarios for s in samples]), prior
    )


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


def set_thresholds(
    grft: Grft, true_contexts: Sequence[Stored], memories: dict[str, Memory], rate: float
) -> float:
    """Fold thresholds into the heads' biases, and return the margin for the method "robust"."""
    features = _features(true_contexts)
    grft.gate.bias.data -= threshold(grft.gate(features)[:, 0], rate)
    grft.unhelpful.bias.data -= max(
        threshold(grft.unhelpful(features)[:, 0], _SURELY_UNHELPFUL_WHEN_TRUE), 0.0
    )

    def would_alarm(item: Stored, x: Tensor) -> bool:
        question = item.sample.case.record.question
        memory = memories[question]
        evidence = rules.Evidence(
            question=question,
            context=item.sample.context,
            draft=item.draft,
            claim=Claim(Verdict.ACCEPTED),
            surely_unhelpful=bool(grft.unhelpful(x) > 0),
            memory_answer=memory.answer,
            memory_reply=memory.sentence,
            memory_is_firm=bool(grft.firm(memory.features) > 0),
        )
        return rules.weigh(evidence).verdict is not Verdict.ACCEPTED

    logits = grft.gate(features)[:, 0]
    alarms = torch.tensor(list(map(would_alarm, true_contexts, features)))
    cut = max(threshold(logits[alarms], rate, len(logits)), threshold(logits, _MOST_REQUERIED))
    return -cut


def _features(samples: Sequence[Stored]) -> Tensor:
    return torch.stack([item.tensor("features") for item in samples])
