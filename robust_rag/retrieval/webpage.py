"""The title, headings and text of an HTML page, in reading order."""

import copy
import re
from collections.abc import Iterator, Mapping
from itertools import starmap, takewhile

import lxml.html
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from lxml import etree
from lxml.html import HtmlElement

from robust_rag.retrieval.sections import (
    IMPLIED_LEVEL,
    Block,
    Heading,
    could_be_heading,
    title_heading,
)
from robust_rag.retrieval.tables import Merged, header_position, table_text
from robust_rag.retrieval.text import ORDINAL_ENDINGS, single_spaced
from robust_rag.retrieval.visibility import remove_hidden

_END = re.compile(r"</(?:html|body)\s*>", re.IGNORECASE)  # browsers read on after these
_NAME = re.compile(r"[a-z][a-z0-9-]*")
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\ufdd0\ufffe\uffff]")
_MARK = "\ufdd0"  # a noncharacter, which brackets a heading in the laid-out text
_MARKED_HEADING = re.compile(f"{_MARK}(\\d)([^{_MARK}]*){_MARK}")
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_NOT_CONTENT = ("nav", "noscript", "template", "svg", "script", "style", "title")
_TABLE_PARTS = {"td": ("td", "th"), "th": ("td", "th"), "tr": ("tr",)}  # and what each closes
_DEEPEST = 100  # inscriptis recurses
_WIDEST_SPAN = 100
_BLOCKS = (  # inscriptis lacks these
    *("section", "dl", "dt", "dd", "details", "summary", "caption", "hr", "center", "dialog"),
    *("form", "fieldset", "legend", "option", "menu", "search"),
)
_INLINE = frozenset({"a", "b", "em", "font", "i", "small", "span", "strong", "u"})
# The default profile puts spaces around a <span>, even inside a word.
_LAYOUT = ParserConfig(
    css=CSS_PROFILES["strict"] | dict.fromkeys(_BLOCKS, CSS_PROFILES["strict"]["div"])
)


def title_and_blocks(html: str) -> tuple[str, list[Block]]:
    """The title may be empty."""
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, target=_PageBuilder())
    page = etree.fromstring(f"{_END.sub('', html)}<p>".encode(), parser)
    title = page.findtext("head/title", "") or page.findtext("body/title", "")
    remove_hidden(page)
    etree.strip_elements(page, *_NOT_CONTENT, with_tail=False)
    _flatten(page)
    for element in list(page.iter()):
        _spell_out(element)
    for table in reversed(list(page.iter("table"))):  # inner ones first
        _write_rows(table)
    for element in list(page.iter(*_HEADINGS, "p")):
        _mark_heading(element)
    blocks = list(_split_at_headings(_laid_out(page)))
    return title.strip() or title_heading(blocks), blocks


class _PageBuilder:
    """Builds the tree in lxml's place.

    lxml drops what lies under 2,048 unclosed tags, and lets one in a cell swallow the next cells.
    """

    def __init__(self) -> None:
        self._builder = etree.TreeBuilder(parser=lxml.html.HTMLParser())
        self._started: list[HtmlElement] = []  # the elements whose end lxml has yet to report
        self._open: list[HtmlElement] = []  # those of them that are not closed

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag in _TABLE_PARTS:
            in_table = takewhile(lambda element: element.tag != "table", reversed(self._open))
            for element in [element for element in in_table if element.tag in _TABLE_PARTS[tag]]:
                self._close(element)
        valid = {k: _NOT_XML.sub("", v) for k, v in attributes.items() if _NAME.fullmatch(k)}
        element = self._builder.start(tag if _NAME.fullmatch(tag) else "span", valid)
        self._started.append(element)
        self._open.append(element)

    def end(self, _: str) -> None:
        if self._started.pop() is self._open[-1]:
            self._close(self._open[-1])

    def data(self, text: str) -> None:
        self._builder.data(_NOT_XML.sub("", text.replace("\f", "\n")))

    def close(self) -> HtmlElement:
        return self._builder.close()

    def _close(self, element: HtmlElement) -> None:
        """Close an element and all that is open inside it."""
        closed = None
        while closed is not element:
            closed = self._builder.end(self._open.pop().tag)


def _flatten(page: HtmlElement) -> None:
    """Unwrap the elements that have very long chains under them, which unclosed tags make."""
    heights: dict[HtmlElement, int] = {}
    for element in reversed(list(page.iterdescendants())):
        heights[element] = 1 + max((heights[child] for child in element), default=0)
        if heights[element] > _DEEPEST:
            if element.tag not in _INLINE:
                element.text = f"\n{element.text or ''}"
            element.tag = "unwrapped-element"
    etree.strip_tags(page, "unwrapped-element")


def _spell_out(element: HtmlElement) -> None:
    """Change an element whose meaning inscriptis would lose."""
    element.attrib.pop("style", None)  # it would hide what a later rule shows
    match element.tag:
        case "head":  # where <body> is left out, lxml puts <main> and the like here
            element.tag = "div"
        case "sup" if (raised := element.text_content().strip()) and raised not in ORDINAL_ENDINGS:
            element.text = f"^{element.text or ''}"  # "10<sup>6</sup>" must not become "106"
        case "del" | "s" | "strike" if element.text_content().strip():
            element.text = f"~~{element.text or ''}"
            element.tail = f"~~{element.tail or ''}"
        case "ol" if (first := element.find("li")) is not None:
            first.set("value", first.get("value") or element.get("start") or "1")


def _write_rows(table: HtmlElement) -> None:
    """Replace a table of data with its text. One that lays out the page becomes plain blocks."""
    rows = list(table.iter("tr"))
    is_layout = next(table.iter(*_HEADINGS, "pre"), None) is not None and not table.xpath(".//th")
    if not is_layout and any(len(row.xpath("td|th")) > 1 for row in rows):
        text = _rows_text(rows)
        for cell in table.xpath(".//tr/td|.//tr/th"):
            cell.clear(keep_tail=True)
        etree.SubElement(table, "pre").text = text
    for element in list(table.iter("table", "tr", "td", "th")):
        element.tag = "div"


def _rows_text(rows: list[HtmlElement]) -> str:
    cells = [row.xpath("td|th") for row in rows]
    if all([cell.tag for cell in row] == ["th", "td"] * (len(row) // 2) for row in cells):
        fields = (zip(row[::2], row[1::2], strict=True) for row in cells)  # names beside values
        return "\n".join(" | ".join(starmap(_field, row)) for row in fields)
    grid = _grid(rows)
    in_header = (not row.xpath("td") or row.getparent().tag == "thead" for row in rows)
    header_rows = len(list(takewhile(bool, in_header)))
    while header_rows > 1 and _is_one_cell(grid[header_rows - 1]):
        header_rows -= 1  # it names the first group of rows, and no column
    headerless = not header_rows and not _is_bold(rows[header_position(grid)])
    return table_text(grid, header_rows=header_rows, headerless=headerless)


def _is_one_cell(row: list[str]) -> bool:
    return all(isinstance(cell, Merged) for cell in row[1:]) or not any(row)


def _is_bold(element: HtmlElement) -> bool:
    """Whether it has text, and all of that is bold."""
    plain = element.xpath(".//text()[not(ancestor::b or ancestor::strong or ancestor::th)]")
    return bool(element.text_content().strip()) and not "".join(plain).strip()


def _field(name: HtmlElement, value: HtmlElement) -> str:
    return ": ".join(filter(None, [_text(name).removesuffix(":"), _text(value)]))


def _grid(rows: list[HtmlElement]) -> list[list[str]]:
    """A merged cell's text is put at every position that it covers."""
    grid: list[dict[int, str]] = [{} for _ in rows]
    for number, row in enumerate(rows):
        column = 0
        for cell in row.xpath("td|th"):
            while column in grid[number]:
                column += 1
            columns = range(column, column + min(_span(cell, "colspan"), _WIDEST_SPAN))
            text = _text(cell)
            covered = dict.fromkeys(columns, Merged(text)) | {column: text}
            for below in grid[number : number + _span(cell, "rowspan")]:
                below.update(covered)
    return [[cells.get(i, "") for i in range(max(cells, default=-1) + 1)] for cells in grid]


def _span(cell: HtmlElement, name: str) -> int:
    value = cell.get(name, "").strip()
    return max(1, int(value)) if value.isdecimal() else 1


def _mark_heading(element: HtmlElement) -> None:
    if element.tag == "p":
        bold = single_spaced("".join(element.xpath(".//b//text()|.//strong//text()")))
        if not could_be_heading(bold) or bold != single_spaced(element.text_content()):
            return
    level = IMPLIED_LEVEL if element.tag == "p" else int(element.tag[1])
    text = _text(element).rstrip("¶#")  # the sign of a link to the heading
    element.clear(keep_tail=True)
    element.text = f"{_MARK}{level}{text}{_MARK}"


def _split_at_headings(text: str) -> Iterator[Block]:
    lead, *rest = _MARKED_HEADING.split(text)
    yield lead
    for level, heading, body in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        yield Heading(int(level), heading)
        yield body


def _text(element: HtmlElement) -> str:
    """An element's text on one line."""
    if not len(element):
        return single_spaced(element.text or "")
    inside = copy.deepcopy(element)
    inside.tag, inside.tail = "div", None
    return single_spaced(_laid_out(inside))


def _laid_out(element: HtmlElement) -> str:
    return Inscriptis(element, _LAYOUT).get_text()
