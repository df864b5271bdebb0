"""False contexts, made by swapping the answer for another of its kind."""

import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from robust_rag.check.matching import agree, mentions, new_words, words
from robust_rag.data.record import Record

_NUMBER = re.compile(r"\d+")
_PLURAL = re.compile(r"[^isu]s$")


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
            or _akin(new_words(lie, truth), new_words(truth, lie))
        ):
            continue
        context = swap(record, lie)
        # With "evaporation" gone, "evaporates" would still give the right answer.
        if context and not _akin(_giveaways(truth, lie, record), set(words(context))):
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


def _shape(answer: str) -> tuple[bool, bool, bool, int]:
    """A number or not, a name or not, a plural or not, and one word, a few or many."""
    name, length = answer[:1].isupper(), len(words(answer))
    plural = not name and bool(_PLURAL.search(answer))
    return bool(_NUMBER.search(answer)), name, plural, (length > 1) + (length > 3)


def _giveaways(truth: str, lie: str, record: Record) -> set[str]:
    """The word that alone tells the truth from the lie, if there is just one."""
    own = new_words(truth, f"{lie} {record.question}")
    return own if len(own) == 1 else set()


def _akin(first: set[str], second: set[str]) -> bool:
    """Whether a word of each has the same root, as "Kent" and "Kentucky"."""
    roots = [(a, b, max(4, min(len(a), len(b)) - 3)) for a in first for b in second]
    return any(a.isalpha() and len(a) >= size and a[:size] == b[:size] for a, b, size in roots)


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
