"""The lines of a passage or a reply, by what Markdown makes of them, with character offsets.

Markdown parsers give no offsets within a line, and a citation needs them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Kind = Literal["prose", "heading", "item", "row", "code"]

_LINE = re.compile(r"\S[^\r\n]*")
_FENCE = re.compile(r"(?:`{3,}|~{3,}) ?[\w+#-]{0,20}")
_HEADING = re.compile(r"#{1,6} +")
_ITEM = re.compile(r"(?:(?:[-*+•]|>(?! +\d)|\d{1,3}[.)]) +)+")
_RULE = re.compile(r"[-=|:*_+ \t]+")
_LINK = re.compile(r"!?\[([^\[\]]{0,300}+)\]\(([^()]{0,2000}+)\)")
_DECORATION = re.compile(r"\*\*|__|`+|</?(?:br|p|div|span|b|i|em|strong|li|ul|ol)\b[^<>]{0,200}+>")


@dataclass(frozen=True)
class Line:
    """The slice `start:end` of a text, without the mark that opens a heading or a list item."""

    kind: Kind
    start: int
    end: int
    text: str
    """The slice itself, except that a row's cells have their columns' names."""


def read_lines(text: str) -> Iterator[Line]:
    """Blank lines, rules and fences are left out. So is a table's header."""
    in_code = False
    columns: list[str] = []
    lines = list(_LINE.finditer(text))
    for number, found in enumerate(lines):
        line, start = found[0].rstrip(), found.start()
        end = start + len(line)
        if _FENCE.fullmatch(line):
            in_code = not in_code
            continue
        if _RULE.fullmatch(line):
            continue
        cells = _cells(line)
        following = lines[number + 1][0].rstrip() if number + 1 < len(lines) else ""
        if len(cells) != len(columns):
            columns = []
        if in_code:
            yield Line("code", start, end, line)
        elif columns:
            named = (f"{name}: {cell}" for name, cell in zip(columns, cells, strict=True) if cell)
            yield Line("row", start, end, "; ".join(named))
        elif _is_header(line, following):
            columns = cells
        elif mark := _HEADING.match(line) or _ITEM.match(line):
            kind: Kind = "heading" if line.startswith("#") else "item"
            yield Line(kind, start + mark.end(), end, line[mark.end() :])
        else:
            yield Line("prose", start, end, line)


def plain(text: str) -> str:
    """The words that a reader sees: no link targets, no emphasis, and single spaces."""
    return " ".join(_DECORATION.sub("", _LINK.sub(r"\1", text)).split())


def link_targets(text: str) -> list[str]:
    return [link[2] for link in _LINK.finditer(text)]


def _cells(line: str) -> list[str]:
    cells = line.strip("|").split("|") if "|" in line else line.split("\t")
    return [cell.strip() for cell in cells]


def _is_header(line: str, following: str) -> bool:
    """A Markdown table has a rule under its header. With tabs, the header is a row of no digits."""
    if len(_cells(line)) < 2 or len(_cells(line)) != len(_cells(following)):
        return False
    if "|" in line:
        return bool(_RULE.fullmatch(following))
    is_wide = len(_cells(line)) > 2  # two columns are more often names and their values
    return is_wide and not any(map(str.isdigit, line)) and any(map(str.isdigit, following))
