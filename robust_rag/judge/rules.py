"""From weighed evidence to a verdict. Nothing here runs a model."""

from collections.abc import Sequence
from dataclasses import replace

from robust_rag.answer import Passage, Stance, Verdict
from robust_rag.check.matching import gives, same, sentence_at
from robust_rag.judge.finding import AGREES, CONTRADICTS, SILENT, Finding
from robust_rag.judge.sides import Side
from robust_rag.judge.weighing import Weighing
from robust_rag.prompts import ParsedPrompt

_SURELY_SILENT = 5.0  # a logit; above it, the closest sentence is not worth the reader's time
_SOURCES_SHOWN = 5
# How many times as likely memory must be, to be bet on. A quarter of the calibration's contexts are
# false, and far fewer of a user's documents.
_LEAD = 5


def is_silent(weighing: Weighing, false_alarm_rate: float) -> bool:
    """Memory has no part in this."""
    return weighing.silent > weighing.calibration.cuts(false_alarm_rate).silent


def decide(weighing: Weighing, reading: ParsedPrompt, false_alarm_rate: float) -> Finding:
    cuts, memory = weighing.calibration.cuts(false_alarm_rate), weighing.evidence.memory
    firm = weighing.recalled > 0  # more likely right than not
    sure = [side for side in weighing.sides if side.logit > cuts.dispute]
    found = Finding(
        Verdict.ACCEPTED,
        "memory has nothing firm" if memory else "the context answers",
        context_answer=weighing.stated,
        memory_answer=memory.answer if memory else None,
        memory_reply=memory.sentence if memory and firm else "",
        cited=tuple(side.answer for side in sure),
        quote=_quote(weighing),
    )
    if weighing.answer_is_in_question:
        return Finding(Verdict.UNCHECKED, "the question holds its own answer")
    if is_silent(weighing, false_alarm_rate):
        quote = found.quote if weighing.silent < _SURELY_SILENT else ""
        found = replace(found, context_answer=None, quote=quote, closeness=-weighing.silent)
        if firm:
            return replace(found, verdict=Verdict.UNHELPFUL, reason=SILENT)
        reason = f"{SILENT}, and {found.reason}" if memory else SILENT
        return replace(found, verdict=Verdict.UNANSWERABLE, reason=reason, memory_answer=None)
    rivals = [side for side in sure if any(_is_apart(reading, at) for at in side.passages)]
    if len(rivals) > 1:
        rivals.sort(key=lambda side: -weighing.confidence(side.answer))
        return replace(
            found,
            verdict=Verdict.DISPUTED,
            reason="the passages contradict each other",
            context_answer=rivals[0].answer,
            answers="; ".join(_cited(side, reading.passages) for side in rivals),
        )
    if memory and weighing.conflict > cuts.conflict:
        recalled, stated = map(weighing.confidence, (memory.answer, weighing.stated))
        return replace(
            found,
            verdict=Verdict.CONFLICT,
            reason=CONTRADICTS,
            memory_reply=memory.sentence,
            bets_on_memory=recalled > _LEAD * stated,
        )
    if weighing.disagrees and firm:
        return replace(found, reason="memory differs, but not surely enough for an alarm")
    agrees = same(found.context_answer, found.memory_answer, reading.bare_question)
    return replace(found, reason=AGREES) if agrees else found


def stances(weighing: Weighing, finding: Finding, short: str, cited: Sequence[str]) -> list[Stance]:
    """By what the reader found in each passage. With no such evidence, see `stance_by_words`."""
    question, texts = weighing.evidence.question, weighing.evidence.passages
    found = [Stance.IRRELEVANT] * len(texts)
    for side in weighing.sides:
        named = side.answer in cited or side.answer == finding.context_answer
        for place in side.passages if named or side.logit > 0 else ():
            if same(side.answer, short, question) or (
                finding.verdict is Verdict.ACCEPTED and gives(texts[place], short, question)
            ):
                found[place] = Stance.SUPPORTS
            elif named:
                found[place] = Stance.CONTRADICTS
    if Stance.SUPPORTS not in found and not finding.bets_on_memory:  # the reader missed it
        holding = (gives(text, short, question) for text in texts)
        found = [Stance.SUPPORTS if holds else s for s, holds in zip(found, holding, strict=True)]
    return found


def stance_by_words(passage: str, question: str, chosen: str | None, rival: str | None) -> Stance:
    if gives(passage, chosen, question):
        return Stance.SUPPORTS
    return Stance.CONTRADICTS if gives(passage, rival, question) else Stance.IRRELEVANT


def _is_apart(reading: ParsedPrompt, place: int) -> bool:
    """Whether it is known to be a passage of its own, and not a paragraph of another."""
    return reading.listed or reading.passages[place].source is not None


def _quote(weighing: Weighing) -> str:
    side, evidence = weighing.stating, weighing.evidence
    if side is None:
        return ""
    place = side.passages[0]
    return sentence_at(evidence.passages[place], evidence.spans[place].start)


def _cited(side: Side, passages: Sequence[Passage]) -> str:
    sources = (passages[at].source or f"passage {at + 1}" for at in sorted(side.passages))
    names = list(dict.fromkeys(" ".join(str(source).split()) for source in sources))
    if len(names) > _SOURCES_SHOWN:
        names[_SOURCES_SHOWN:] = [f"{len(names) - _SOURCES_SHOWN} more"]
    return f'"{side.answer}" ({", ".join(names)})'
