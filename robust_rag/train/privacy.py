"""Teach the judge to tell questions about private data from general knowledge.

A model answers "What is the notice period?" as readily as "What is the boiling point?", and its
log-probabilities do not show which is a guess. The question itself does.
"""

import json
from collections.abc import Mapping
from importlib import resources

import torch
from torch import Tensor

from robust_rag.check.calibration import Probe
from robust_rag.check.matching import names
from robust_rag.data import sources
from robust_rag.train.fitting import fit_probe


def labelled_questions() -> dict[str, bool]:
    """Whether each is private."""
    listed = json.loads(
        (resources.files("robust_rag.data") / "private/questions.json").read_bytes()
    )
    labels = dict.fromkeys(listed["general"], False) | dict.fromkeys(listed["local"], True)
    for source, private in (("starter", False), ("private", True)):
        questions = (record.question for record in sources.load(source) if record.split != "test")
        # An invented name looks like any other, and memory's own doubt gives it away.
        labels |= {question: private for question in questions if not (private and names(question))}
    return labels


def fit_privacy(
    labels: Mapping[str, bool], encodings: Mapping[str, Tensor]
) -> tuple[Probe, dict[str, float]]:
    """With a logit for each encoded question, from a probe that did not learn from it."""
    states = torch.stack([encodings[question] for question in labels])
    probe, logits = fit_probe(list(labels), states, torch.tensor(list(labels.values())), 6.0)
    unseen = {question: probe(encoding.numpy()) for question, encoding in encodings.items()}
    return probe, unseen | dict(zip(labels, logits.tolist(), strict=True))
