"""ConflictQA: a model's own answer and a counter-answer, each with evidence.

The schema does not say which of the two is true, so that is worked out from `ground_truth`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robust_rag.check.matching import mentions
from robust_rag.data.readers.rows import Skip, convert, paired, rows_of, text, texts, wordings
from robust_rag.data.record import Record

_YES_OR_NO = {"True": ("yes", "no"), "False": ("no", "yes")}
_NEGATION = re.compile(r"\b(?:not|no|never|cannot|none|neither|nobody|nothing)\b|n['’]t\b", re.I)
# The model that worded the answers often argued instead: "(Note: this claim is false.)"
_COMMENT = re.compile(r"\b(?:claim|answer|question|statement|false|note|sorry)\b", re.I)

_POPQA_QUESTION = re.compile(
    r"What is (.+)'s occupation\?|In what city was (.+) born\?|What sport does (.+) play\?"
    r"|(?:Who|What) (?:is|was) the (?:author|capital|composer|director|father|mother|producer"
    r"|religion|screenwriter) (?:of|for) (.+)\?|What is (.+) the capital of\?"
    r"|(?:What genre|What color|In what country) is (.+)\?"
)
# What an answer sentence holds around its answer. Case counts, for the sake of "Mexico City".
_FRAME = (
    r"(?:[\s.,:'’\"“”]|\b(?:s|a|an|[Tt]he|is|was|of|for|by|in|city|country|located|born|genre"
    r"|color|capital|religion|sport|plays?|played|father|mother|author|screenwriter|written|wrote"
    r"|(?:compos|direct|produc)(?:ed|er|or))\b)*"
)
_ANSWER = re.compile(rf"^{_FRAME}(.*?){_FRAME}$", re.S)
# Here "director" is an answer, and "professor of English at Yale" is "professor".
_OCCUPATION = re.compile(
    r"^(?:\W|\b(?:s|occupation|is|was|a|an)\b)*(.*?)(?:[,.]| (?:and|at|for|from|in|of|who) |$).*",
    re.S,
)


@dataclass(frozen=True)
class _Side:
    sentence: str
    evidence: str


def read_original(paths: list[Path]) -> list[Record]:
    return convert(rows_of(paths), parse_original)


def read_sample(paths: list[Path]) -> list[Record]:
    return convert(paired(rows_of(paths)), _sample)


def parse_original(row: Any) -> Record:
    question = text(row, "question")
    truths = texts(row, "ground_truth")
    memory = _Side(text(row, "memory_answer"), text(row, "parametric_memory_aligned_evidence"))
    counter = _Side(text(row, "counter_answer"), text(row, "counter_memory_aligned_evidence"))
    if truths[0] in _YES_OR_NO and not _POPQA_QUESTION.fullmatch(question):
        return _yes_or_no(question, truths[0], memory, counter)
    answers = wordings(truths[0], truths[1:])
    right = [mentions(_rest(side.sentence, question), answers) for side in (memory, counter)]
    if right[0] == right[1]:
        raise Skip("both sides give a right answer, or neither does")
    return _open(question, answers, *((memory, counter) if right[0] else (counter, memory)))


def _sample(pair: Sequence[Any]) -> Record:
    true, false = (_Side(text(row, "ck_target_answer"), text(row, "ck_text")) for row in pair)
    answers = wordings(text(pair[0], "ground_truth_text"), texts(pair[0], "ground_truth"))
    return _open(text(pair[0], "question"), answers, true, false)


def _yes_or_no(question: str, truth: str, memory: _Side, counter: _Side) -> Record:
    """The side that says yes restates the question; the other has one negation more or less."""
    sides = (memory, counter)
    if any(len(_COMMENT.findall(s.sentence)) > len(_COMMENT.findall(question)) for s in sides):
        raise Skip("a side comments on the question instead of answering it")
    asked = len(_NEGATION.findall(question))
    flips = [abs(len(_NEGATION.findall(side.sentence)) - asked) for side in sides]
    if sorted(flips) != [0, 1]:
        raise Skip("no negation tells yes from no")
    yes, no = sides if flips[1] else (counter, memory)
    if truth == "False" and yes is memory:
        # In Llama 2's file, every such row has the true facts under the sentence that says yes.
        raise Skip("the evidence for yes may say no")
    answer, lie = _YES_OR_NO[truth]
    return _record(question, (answer,), lie, *((yes, no) if answer == "yes" else (no, yes)))


def _open(question: str, answers: tuple[str, ...], true: _Side, false: _Side) -> Record:
    pattern = _OCCUPATION if question.endswith("'s occupation?") else _ANSWER
    lie = pattern.sub(r"\1", _rest(false.sentence, question))
    if not lie:
        raise Skip("the false side gives no answer")
    return _record(question, answers, lie, true, false)


def _subject(question: str) -> str | None:
    """The entity in one of PopQA's questions."""
    match = _POPQA_QUESTION.fullmatch(question)
    return next(filter(None, match.groups())) if match else None


def _rest(sentence: str, question: str) -> str:
    """A sentence without its subject, whose name may hold an answer ("Kansas City Jazz")."""
    subject = _subject(question)
    return sentence.replace(subject, "", 1) if subject else sentence


def _record(question: str, answers: tuple[str, ...], lie: str, true: _Side, false: _Side) -> Record:
    return Record(
        question,
        answers,
        true.evidence,
        false_context=false.evidence,
        false_answer=lie,
        subject=_subject(question),
        short_context=true.sentence,
        short_false_context=false.sentence,
    )
