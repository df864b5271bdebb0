"""Which notices go with a finding, and what they say."""

from dataclasses import replace

from robust_rag.answer import Verdict
from robust_rag.check.verdict import Finding
from robust_rag.notices import FIELDS, Notices
from robust_rag.settings import OnConflict


class Wording:
    """With no notices, every text is empty, and so the reply is the base model's."""

    def __init__(self, notices: Notices | None, on_conflict: OnConflict, language: str) -> None:
        self._given = notices
        self._notices = notices and notices.in_language(language)
        self._on_conflict = on_conflict

    def in_language(self, language: str) -> "Wording":
        return Wording(self._given, self._on_conflict, language)

    def memory_label(self, finding: Finding) -> str:
        """The label before a reply from memory, which is never given without one."""
        overruled = finding.verdict is Verdict.CONFLICT and self._on_conflict == "memory"
        if not overruled and finding.verdict is not Verdict.UNHELPFUL:
            return ""
        text = self.fill("overruled" if overruled else "unhelpful", finding)
        return text and f"{text} "

    def refusal(self, finding: Finding) -> str:
        return self.fill("unanswerable", finding) if finding.verdict is Verdict.UNANSWERABLE else ""

    def closest_sentence(self, finding: Finding) -> str:
        """The check can miss an answer, and this gives it to the user all the same."""
        shown = finding.context_has_no_answer and finding.quote
        return self.paragraph(finding, "closest") if shown else ""

    def after_reply(self, finding: Finding) -> str:
        """On claims without support, on outdated passages, and on a dispute or a conflict."""
        unsupported = self.paragraph(finding, "unsupported") if finding.claims else ""
        outdated = self.paragraph(finding, "outdated") if finding.outdated else ""
        return unsupported + outdated + self._other_answers(finding)

    def _other_answers(self, finding: Finding) -> str:
        if finding.verdict is Verdict.DISPUTED:
            shows_memory = finding.memory_reply and self._on_conflict != "context"
            return self.paragraph(finding, "disputed", *(["recalled"] if shows_memory else []))
        if finding.verdict is Verdict.CONFLICT and self._on_conflict == "both":
            return self.paragraph(finding, "conflict")
        return ""

    def overlooked(self, finding: Finding) -> str:
        """With no short answer, the quote stands in for it."""
        answer = finding.context_answer or finding.quote
        return self.paragraph(replace(finding, context_answer=answer), "overlooked")

    def fill(self, notice: str, finding: Finding) -> str:
        template: str = getattr(self._notices, notice) if self._notices else ""
        return template.format(**{name: getattr(finding, name) or "" for name in FIELDS})

    def paragraph(self, finding: Finding, *notices: str) -> str:
        text = " ".join(self.fill(notice, finding) for notice in notices).strip()
        return text and f"\n\n{text}"
