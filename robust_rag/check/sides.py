"""How a notice names the sides of a dispute."""

from collections import defaultdict
from collections.abc import Mapping

from robust_rag.check.scores import Scores
from robust_rag.check.selection import Selection
from robust_rag.prompts import ParsedPrompt

_ANSWERS_SHOWN = 5
_SOURCES_SHOWN = 5


def answers(
    selection: Selection, scores: Scores | None, false_alarm_rate: float
) -> tuple[dict[int, str], str | None]:
    """Each side's answer, and the one to bet on.

    They are a few words each if the extractor is sure of them all, and else the sides' sentences.
    """
    if not scores:
        return selection.sides, None
    least = scores.calibration.thresholds(false_alarm_rate).dispute
    extracted = {
        selection.read[index]: candidate.answer
        for candidate in sorted(scores.candidates, key=lambda own: -scores.confidence(own.answer))
        for index in candidate.passages
        if candidate.logit > least and selection.read[index] in selection.sides
    }
    best = next(iter(extracted.values()), None)
    is_complete = extracted.keys() == selection.sides.keys() and len(set(extracted.values())) > 1
    return extracted if is_complete else selection.sides, best


def listed(said: Mapping[int, str], parsed: ParsedPrompt) -> str:
    """Each answer once, with its passages' sources. An empty one has only those."""
    sources: dict[str, dict[str, None]] = defaultdict(dict)
    for passage, answer in said.items():
        source = parsed.passages[passage].source or f"passage {passage + 1}"
        sources[answer][" ".join(str(source).split())] = None
    entries = []
    for answer in list(sources)[:_ANSWERS_SHOWN]:
        names = list(sources[answer])
        if len(names) > _SOURCES_SHOWN:
            names[_SOURCES_SHOWN:] = [f"{len(names) - _SOURCES_SHOWN} more"]
        named = ", ".join(names)
        entries.append(f'"{answer}" ({named})' if answer else named)
    return "; ".join(entries)
