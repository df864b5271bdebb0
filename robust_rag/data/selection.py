"""The known and unknown questions of a data set."""

from collections.abc import Sequence
from dataclasses import dataclass

from robust_rag.data.knowledge import sort_by_knowledge
from robust_rag.data.record import Record, Split
from robust_rag.journal import digest
from robust_rag.judge.matching import mentions
from robust_rag.model.language_model import LanguageModel


@dataclass(frozen=True)
class Selection:
    known: list[Record]
    unknown: list[Record]
    pool: list[Record]
    """Where wrong answers and unhelpful passages for these questions come from."""


def usable(record: Record) -> bool:
    """Whether the context gives an answer, and the question does not give it away."""
    answers = record.answers
    return mentions(record.context, answers) and not mentions(record.question, answers)


def select(
    model: LanguageModel,
    records: Sequence[Record],
    splits: Sequence[Split],
    *,
    max_known: int,
    max_unknown: int,
) -> Selection:
    """Questions from the splits in turn, in an order that the file's own does not affect."""
    chosen = sorted(
        (record for record in records if record.split in splits and usable(record)),
        key=lambda record: (splits.index(record.split), digest(record.question)),
    )
    known, unknown = sort_by_knowledge(model, chosen, max_known=max_known, max_unknown=max_unknown)
    # Held-out questions draw on the whole set, and training on its own split alone.
    pool = [record for record in records if splits != ["train"] or record.split == "train"]
    return Selection(known, unknown, pool)
