"""False contexts, made by swapping the answer for another of its kind."""

import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from robust_rag.data.record import Record
from robust_rag.judge.matching import agree, mentions

_NUMBER = re.compile(r"\d+")


def falsify(record: Record, candidates: Iterable[str], rng: random.Random) -> Iterator[Record]:
    """Copies of the record with a false context, one for each candidate answer that fits."""
    truth = next((a for a in record.answers if _pattern([a]).search(record.context)), None)
    if truth is None:
        return
    if _NUMBER.search(truth):
        candidates = dict.fromkeys(_shifted(truth, rng) for _ in range(8))
    for lie in candidates:
        if (
            _shape(lie) != _shape(truth)
            or mentions(f"{record.question}\n{record.context}", [lie])
            or any(agree(lie, answer, record.question) for answer in record.answers)
        ):
            continue
        if context := swap(record, lie):
            yield replace(record, false_context=context, false_answer=lie)


def swap(record: Record, lie: str) -> str | None:
    """The context with `lie` for every right answer, or None if a right answer would remain."""
    context, count = _pattern(record.answers).subn(lambda m: _cased(lie, m[0]), record.context)
    for answer in record.answers:  # "Jane Austen" is "Austen" further on
        *first, last = answer.split()
        if first and answer.istitle() and last.isalpha() and not mentions(record.question, [last]):
            context = re.sub(rf"\b{last}\b", lambda _: lie.split()[-1], context)
    return context if count and not mentions(context, record.answers) else None


def _pattern(answers: Iterable[str]) -> re.Pattern[str]:
    stems = (a[:-1] if len(a) > 3 and a.endswith("s") else a for a in answers)
    longest_first = "|".join(map(re.escape, sorted(stems, key=len, reverse=True)))
    return re.compile(rf"(?<!\w)(?:{longest_first})s?(?!\w)", re.IGNORECASE)


def _cased(lie: str, original: str) -> str:
    return lie[:1].upper() + lie[1:] if original[:1].isupper() else lie


def _shape(answer: str) -> tuple[bool, bool, bool]:
    return bool(_NUMBER.search(answer)), answer[:1].isupper(), len(answer.split()) > 3


def _shifted(answer: str, rng: random.Random) -> str:
    def shift(match: re.Match[str]) -> str:
        value = int(match[0][:18])
        reach = 25 if 1000 <= value < 2100 else max(3, value // 2)  # a year stays in its era
        step = rng.randint(1, reach)
        if answer[match.end() :].startswith("s"):  # a decade
            step = 10 * rng.randint(1, 4)
        shifted = str(value - step if value > step else value + step)
        return shifted.zfill(len(match[0])) if match[0].startswith("0") else shifted

    return _NUMBER.sub(shift, answer)
