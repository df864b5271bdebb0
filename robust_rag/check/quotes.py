"""The passages' own words, to show in place of a reply or beside it."""

from dataclasses import dataclass

from robust_rag.answer import Citation
from robust_rag.check.documents import Documents
from robust_rag.check.grounding import Grounding
from robust_rag.check.statements import Statement

_CANDIDATES = 3
_HEAD_START = 1.0  # a logit
_LIST_CHARACTERS = 600


@dataclass(frozen=True)
class Quote:
    text: str
    citation: Citation


def best_quote(grounding: Grounding, extracted: str | None = None) -> Quote | None:
    """Of the most relevant sentences, the one that best answers. It runs the verifier.

    A sentence that holds the answer extractor's answer has a head start.
    """
    documents, ranked = grounding.documents, grounding.ranking.sentences
    units = ranked[:_CANDIDATES]
    likely = [unit for unit in ranked if extracted and extracted in documents.units[unit].text][:1]
    units = list(dict.fromkeys([*units, *likely]))
    if len(units) > 1:
        statements = [Statement.of(documents.units[unit].text) for unit in units]
        readings = zip(units, grounding.read(statements, opens=True), strict=True)
        logits = {
            unit: own.entailment.answers + _HEAD_START * (unit in likely) for unit, own in readings
        }
        units = [max(logits, key=logits.__getitem__)]
    if not units:
        return None
    shown = [documents.units[unit] for unit in _with_its_list(documents, units[0])]
    text = " ".join(unit.text if unit.text[-1] in ".:;,!?" else f"{unit.text};" for unit in shown)
    citation = Citation(shown[0].passage, shown[0].start, shown[-1].end)
    return Quote(text.removesuffix(";"), citation)


def _with_its_list(documents: Documents, unit: int) -> list[int]:
    """One item of a short list would pass for the whole answer, so it comes with the others."""
    units = documents.units
    for lead_in in units[unit].headings[-1:]:
        whole = [lead_in, *documents.under(lead_in)]
        is_short = sum(len(units[own].text) for own in whole) <= _LIST_CHARACTERS
        if units[lead_in].text.endswith(":") and is_short:
            return whole
    following = [own.passage for own in units[unit + 1 : unit + 2]]
    leads_in = units[unit].text.endswith(":") and following == [units[unit].passage]
    return [unit, unit + 1] if leads_in else [unit]
