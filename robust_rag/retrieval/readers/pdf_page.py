"""One page of a PDF as headings, text and tables: LiteParse's blocks, checked against its text."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from liteparse import LayoutBlock, ParsedPage, TextItem

from robust_rag.retrieval.sections import IMPLIED_LEVEL, Heading, could_be_heading
from robust_rag.retrieval.text import ORDINAL_ENDINGS, single_spaced

_ESCAPE = re.compile(r"\\([\\*_#\[\]`~|])")
_RAISED = re.compile(r"<sup>(.*?)</sup>")
_NUMBER = re.compile(r"\d+")
_LARGER = 1.2  # a heading's font size, at the least, over that of the page's text
_MARGIN = 1 / 12  # of the page's height: just under the usual inch


class Table(NamedTuple):
    rows: list[list[str]]


class Page(NamedTuple):
    number: int
    blocks: list[Heading | Table | str]
    loose_text: str
    """Text whose place among the headings is not known."""
    margin_lines: set[str]
    """The text that stands in the top or bottom margin."""
    printed: list[str]
    """The pieces of text as they are drawn, before lines are joined."""


def read_page(page: ParsedPage) -> Page:
    blocks = [part for block in page.blocks or () if (part := _block(block, page.text_items))]
    loose_text = "\n".join([*_dropped_lines(page, blocks), *_unprinted_fields(page)])
    margin_lines = {_plain(b.text) for b in page.blocks or () if b.text and _is_in_margin(b, page)}
    printed = [item.text for item in page.text_items]
    return Page(page.page_num, blocks, loose_text, margin_lines, printed)


def _is_in_margin(block: LayoutBlock, page: ParsedPage) -> bool:
    if not (box := block.bbox):
        return False
    return not _MARGIN < (box.y + box.height / 2) / page.height < 1 - _MARGIN


def _block(block: LayoutBlock, items: list[TextItem]) -> Heading | Table | str:
    if block.rows or block.header:
        rows = [[_plain(c.text) for c in row] for row in [block.header, *(block.rows or ())] if row]
        return Table(_row_per_line(block, items, len(rows)) or rows)
    text = _plain(block.text or "\n".join(block.lines or ()))
    if block.kind == "heading":
        return Heading(block.level or 1, text)
    if block.kind == "list_item":
        return f"{block.marker if block.ordered else '-'} {text}"
    if could_be_heading(text) and _font_size(_inside(block, items)) > _LARGER * _font_size(items):
        return Heading(IMPLIED_LEVEL, text)
    return text


def _row_per_line(table: LayoutBlock, items: list[TextItem], count: int) -> list[list[str]]:
    """LiteParse can take a row with an empty cell for the second line of the row above.

    Where every line starts in the first column and has a number further on, each is a row.
    Otherwise, or if LiteParse's `count` of rows is already that, this returns none.
    """
    first = table.header or (table.rows or [[]])[0]
    centres = [cell.bbox.x + cell.bbox.width / 2 for cell in first if cell.bbox]
    if len(centres) < len(first):
        return []
    rows: list[list[str]] = []
    for line in _lines(_inside(table, items)):
        rows.append([""] * len(centres))
        for item in line:
            distances = [abs(item.x + item.width / 2 - centre) for centre in centres]
            column = distances.index(min(distances))
            rows[-1][column] = f"{rows[-1][column]} {item.text}".strip()
    are_whole = all(row[0] and any(map(_NUMBER.search, row[1:])) for row in rows[1:])
    return rows if are_whole and len(rows) > count else []


def _inside(block: LayoutBlock, items: list[TextItem]) -> list[TextItem]:
    if not (box := block.bbox):
        return []
    level = (item for item in items if 0 <= item.y + item.height / 2 - box.y <= box.height)
    return [item for item in level if 0 <= item.x + item.width / 2 - box.x <= box.width]


def _lines(items: list[TextItem]) -> list[list[TextItem]]:
    lines: list[list[TextItem]] = []
    for item in sorted(items, key=lambda item: item.y):
        if not lines or item.y - lines[-1][0].y > item.height / 2:
            lines.append([])
        lines[-1].append(item)
    return [sorted(line, key=lambda item: item.x) for line in lines]


def _font_size(items: list[TextItem]) -> float:
    """The size that most characters have."""
    sizes: Counter[float] = Counter()
    for item in items:
        sizes[item.font_size or 0] += len(item.text)
    return max(sizes, key=sizes.__getitem__, default=0)


def _dropped_lines(page: ParsedPage, blocks: list[Heading | Table | str]) -> Iterator[str]:
    """Lines with a number that the layout analysis lost, as it can in a sparse table."""
    kept = " ".join(map(_text, blocks)).replace("^", "")
    lost = set(_NUMBER.findall(page.text)).difference(_NUMBER.findall(kept))
    for line in page.text.splitlines():
        if not lost.isdisjoint(_NUMBER.findall(line)):
            yield single_spaced(line)


def _text(block: Heading | Table | str) -> str:
    if isinstance(block, Table):
        return " ".join(cell for row in block.rows for cell in row)
    return block if isinstance(block, str) else block.text


def _unprinted_fields(page: ParsedPage) -> Iterator[str]:
    """Ticked boxes, and values for which the file holds no drawing."""
    printed = f" {single_spaced(page.text)} "
    for field in page.form_fields or ():
        name, value = field.alternate_name or field.name, single_spaced(field.value or "")
        if field.checked is False or not value:
            continue
        if field.checked or f" {value} " not in printed:
            yield f"{name}: {value}"


def _plain(markdown: str) -> str:
    text = _RAISED.sub(lambda m: m[1] if m[1] in ORDINAL_ENDINGS else f"^{m[1]}", markdown)
    return _ESCAPE.sub(r"\1", text)
