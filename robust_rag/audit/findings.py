"""What an audit finds, grouped and ranked."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Place:
    source: str
    section: str
    """The document's title and headings, as "Catalogue > Kettles > Warranty"."""
    date: str | None
    """From the document's metadata, as "2025-03-31"."""
    priority: int

    def trust(self) -> tuple[int, str]:
        """For sorting. A place with no date counts as the oldest."""
        return self.priority, self.date or ""


@dataclass(frozen=True)
class Statement(Place):
    """A sentence, a list item or a table row, and where it stands."""

    text: str
    copies: tuple[Place, ...] = ()
    """Other places with the same words under the same headings, none newer or more trusted."""


@dataclass(frozen=True)
class Finding:
    """Two statements that cannot both hold. One that is older or less trusted comes first."""

    score: float
    """From 0 to 1. The higher, the likelier that they contradict each other."""
    statements: tuple[Statement, Statement]
    related: tuple["Finding", ...] = ()
    """Less likely findings that share a sentence with this one."""

    def to_dict(self) -> dict[str, Any]:
        """The same fields as JSON types."""
        statements = [
            asdict(own) | {"copies": list(map(asdict, own.copies))} for own in self.statements
        ]
        related = [finding.to_dict() for finding in self.related]
        return {"score": self.score, "statements": statements, "related": related}


def found(score: float, one: Statement, other: Statement) -> Finding:
    first, second = sorted((one, other), key=lambda own: (own.trust(), own.source))
    return Finding(round(score, 4), (first, second))


def grouped(findings: Iterable[Finding]) -> list[Finding]:
    """The likeliest first. One wrong sentence makes one finding, however many it contradicts."""
    groups: list[list[Finding]] = []
    group_of: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: -finding.score):
        keys = [(statement.section, statement.text) for statement in finding.statements]
        group = next((group_of[key] for key in keys if key in group_of), None)
        if group is None:
            groups.append(group := [])
            group_of |= dict.fromkeys(keys, group)
        group.append(finding)
    return [replace(first, related=tuple(others)) for first, *others in groups]
