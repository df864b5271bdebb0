"""Answers as HTML: one for a notebook, or many as a report. Each is an `Answer.to_dict()`."""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from robust_rag.text import encodable

Fields = Mapping[str, Any]

VERDICTS = {
    "unsupported": "The passages do not support the reply.",
    "conflict": "The passages contradict the model's memory.",
    "disputed": "The passages contradict each other.",
    "unhelpful": "Only the model's memory answers.",
    "unanswerable": "No answer was found.",
    "unchecked": "No judgement was made.",
    "accepted": "The passages support the reply.",
}
"""What each verdict means, the worst first."""

_TEMPLATES = Environment(
    loader=PackageLoader("robust_rag.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["thousands"] = "{:,}".format


@dataclass
class Segment:
    """A stretch of the reply: a claim and the text around it on its line, or other text alone."""

    before: str
    claim: Fields | None = None
    after: str = ""


def answer_html(answer: Fields) -> str:
    """A fragment, whose styles touch nothing else on the page that shows it."""
    return render("notebook.html", answer=answer)


def report_html(title: str, answers: Sequence[Fields]) -> str:
    """Each answer also has a `place` and an `id`."""
    return whole_page(
        "report.html",
        render("report.css", verdicts=VERDICTS),
        title=title,
        answers=sorted(answers, key=_worst_first),
        verdicts=VERDICTS,
        replies=Counter(answer["verdict"] for answer in answers),
        claims=Counter(claim["status"] for answer in answers for claim in answer["claims"]),
    )


def whole_page(template: str, style: str, **values: Any) -> str:
    """A page that loads nothing and runs no script."""
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return render(template, style=style, style_hash=style_hash, **values)


def render(template: str, **values: Any) -> str:
    return encodable(_TEMPLATES.get_template(template).render(segments=_segments, **values))


def _worst_first(answer: Fields) -> tuple[int, bool, float]:
    is_contradicted = any(claim["status"] == "contradicted" for claim in answer["claims"])
    lowest_score = min((claim["score"] for claim in answer["claims"]), default=1.0)
    return list(VERDICTS).index(answer["verdict"]), not is_contradicted, lowest_score


def _segments(answer: Fields) -> list[Segment]:
    """The whole reply, cut so that each claim can stand beside its evidence."""
    text, claims = answer["text"], answer["claims"]
    starts = [claim["start"] for claim in claims] + [len(text)]
    before = text[: starts[0]]
    segments = []
    for claim, next_start in zip(claims, starts[1:], strict=True):
        lines_above, _, before = before.rpartition("\n")
        after, _, following = text[claim["end"] : next_start].partition("\n")
        segments += [Segment(lines_above.strip()), Segment(before, claim, after.rstrip())]
        before = following
    segments.append(Segment(before.strip()))
    return [segment for segment in segments if segment.claim or segment.before]
