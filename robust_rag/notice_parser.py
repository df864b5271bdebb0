"""Read a finding back from the notices in an answer's text."""

import re
from dataclasses import dataclass
from string import Formatter

from robust_rag.answer import Verdict
from robust_rag.check.verdict import Finding
from robust_rag.notices import Notices
from robust_rag.translations import TRANSLATIONS

_LONGEST_NOTICE = 2000  # characters; it bounds the time that a match takes
_REASON = "the answer so far has this notice"


@dataclass(frozen=True)
class Noticed:
    finding: Finding
    from_documents: str = ""
    """The reply without its notice; empty if it came from memory."""


def read_notices(text: str, notices: Notices) -> Noticed | None:
    """Anyone can imitate a notice, so this never finds the verdict `accepted`."""
    versions = (notices, *map(notices.in_language, TRANSLATIONS))
    return next(filter(None, (_read(text, version) for version in versions)), None)


def _read(text: str, notices: Notices) -> Noticed | None:
    reply, _, last_paragraph = text.rpartition("\n\n")
    openings = (
        (Verdict.UNANSWERABLE, notices.unanswerable),
        (Verdict.UNHELPFUL, notices.unhelpful),
        (Verdict.CONFLICT, notices.overruled),
    )
    for verdict, template in openings:
        if opening := _pattern(template).match(text[:_LONGEST_NOTICE]):
            closest = _pattern(notices.closest).fullmatch(last_paragraph[:_LONGEST_NOTICE])
            return Noticed(_finding(verdict, opening, closest))

    endings = (
        (Verdict.CONFLICT, notices.conflict),
        (Verdict.DISPUTED, f"{notices.disputed} {notices.recalled}"),
        (Verdict.DISPUTED, notices.disputed),
        (Verdict.UNCHECKED, notices.outdated),
    )
    for verdict, template in endings:
        ending = _pattern(template).fullmatch(last_paragraph[:_LONGEST_NOTICE])
        if reply and ending:
            doubted = _pattern(notices.unsupported).match(reply.rpartition("\n\n")[2])
            return Noticed(_finding(verdict, ending), "" if doubted else reply)

    # These replies have no place in a later prompt, apart from the documents' own words.
    doubts = (
        (Verdict.UNSUPPORTED, notices.quoted),
        (Verdict.UNSUPPORTED, notices.overlooked),
        (Verdict.UNSUPPORTED, notices.unsupported),
        (Verdict.UNANSWERABLE, notices.unanswered),
    )
    for verdict, template in doubts:
        if ending := _pattern(template).fullmatch(last_paragraph[:_LONGEST_NOTICE]):
            finding = _finding(verdict, ending)
            return Noticed(finding, finding.quote)
    return None


def _pattern(template: str) -> re.Pattern[str]:
    """It has a group for each field. A template with no words of its own matches nothing."""
    parts = list(Formatter().parse(template.strip()))
    if not any(words.strip() for words, *_ in parts):
        return re.compile("(?!)")
    pattern = ""
    for words, field, _, _ in parts:
        pattern += re.escape(words)
        if field:
            can_name = field.isidentifier() and f"(?P<{field}>" not in pattern
            pattern += f"(?P<{field}>.*?)" if can_name else ".*?"
    return re.compile(pattern, re.DOTALL)


def _finding(verdict: Verdict, *matches: re.Match[str] | None) -> Finding:
    shown: dict[str, str] = {}
    for match in filter(None, matches):
        shown |= match.groupdict()
    return Finding(
        verdict,
        _REASON,
        context_answer=shown.get("context_answer") or None,
        memory_answer=shown.get("memory_answer") or None,
        memory_reply=shown.get("memory_reply", ""),
        answers=shown.get("answers", ""),
        quote=shown.get("quote", ""),
    )
