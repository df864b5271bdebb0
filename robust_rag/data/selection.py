"""The known and unknown questions of a data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from robust_rag.check.matching import mentions
from robust_rag.data.knowledge import Prober
from robust_rag.data.record import Record, Split
from robust_rag.generators import Generator
from robust_rag.journal import digest


@dataclass(frozen=True)
class Selection:
    known: list[Record]
    unknown: list[Record]
    pool: list[Record]
    """Where wrong answers and unhelpful passages for these questions come from."""


def usable(record: Record) -> bool:
    """Whether the context gives an answer, and the question does not give it away."""
    answers = record.answers
    stated = mentions(record.context, answers) and not mentions(record.question, answers)
    return stated or record.yes_or_no


def in_order(records: Sequence[Record], splits: Sequence[Split]) -> list[Record]:
    """The records of the splits in turn, in an order that the file's own does not affect."""
    chosen = (record for record in records if record.split in splits)
    return sorted(chosen, key=lambda record: (splits.index(record.split), digest(record.question)))


def select(
    generator: Generator,
    records: Sequence[Record],
    split: Split,
    *,
    max_known: int,
    max_unknown: int,
) -> Selection:
    """Questions to train or calibrate on."""
    prober, chosen = Prober(generator), list(filter(usable, in_order(records, [split])))
    return Selection(
        known=list(islice(prober.known(chosen), max_known)),
        unknown=list(islice(prober.unknown(chosen), max_unknown)),
        pool=[record for record in records if record.split == split],
    )
