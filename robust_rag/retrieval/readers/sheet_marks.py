"""Carry what a workbook says about its header rows through anydoc, which reports no formatting.

A noncharacter is put before the text of such a row's cells, and taken out again afterwards.
"""

import copy
import posixpath
import re
from collections.abc import Iterator

from lxml import etree

from robust_rag.retrieval.readers.xml_parts import parse
from robust_rag.retrieval.sheets import Role, SheetRow
from robust_rag.retrieval.tables import Row, with_text

_MARKS = {Role.HEADER: "\ufdd0", Role.HEADERLESS: "\ufdd1"}
_ANY_MARK = re.compile("[\ufdd0\ufdd1]")
_ROW_NUMBER = re.compile(r"\d+")
_NO_FILL = "0"


def mark_headers(parts: dict[str, bytes]) -> None:
    """Change the sheets among these parts of a workbook."""
    strings = parse(parts.get("xl/sharedStrings.xml", b"<sst/>")).findall("{*}si")
    bold, fills = _styles(parse(parts.get("xl/styles.xml", b"<styleSheet/>")))
    for name in parts:
        if posixpath.dirname(name) != "xl/worksheets" or not name.endswith(".xml"):
            continue
        sheet = parse(parts[name])
        declared = dict(_declared_rows(sheet, name, parts))
        header_fill = None  # that of the first row with several cells
        for row in sheet.iterfind("{*}sheetData/{*}row"):
            cells = [cell for cell in row.iterfind("{*}c") if len(cell)]
            styles = {cell.get("s", "0") for cell in cells}
            row_fills = {fills.get(style, _NO_FILL) for style in styles}
            if header_fill is None and len(cells) > 1:
                header_fill = row_fills
            has_header_fill = row_fills == header_fill and _NO_FILL not in row_fills
            role = Role.HEADER if styles <= bold or has_header_fill else Role.DATA
            if mark := _MARKS.get(declared.get(row.get("r", ""), role)):
                for cell in cells:
                    _mark(cell, mark, strings)
        parts[name] = etree.tostring(sheet)


def unmarked(row: Row) -> SheetRow:
    text = "".join(row)
    for role, mark in _MARKS.items():
        if mark in text:
            cells = [with_text(cell, _ANY_MARK.sub("", cell).strip()) for cell in row]
            return SheetRow(cells, role)
    return SheetRow(row)


def _styles(styles: etree._Element) -> tuple[set[str], dict[str, str]]:
    """The numbers of the cell styles that are bold, and each style's fill."""
    bold_fonts = set()
    for number, font in enumerate(styles.iterfind("{*}fonts/{*}font")):
        weight = font.find("{*}b")
        if weight is not None and weight.get("val") not in ("0", "false"):
            bold_fonts.add(str(number))
    formats = {str(n): style for n, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))}
    bold = {number for number, style in formats.items() if style.get("fontId") in bold_fonts}
    return bold, {number: style.get("fillId", _NO_FILL) for number, style in formats.items()}


def _declared_rows(
    sheet: etree._Element, name: str, parts: dict[str, bytes]
) -> Iterator[tuple[str, Role]]:
    """The number and role of the first row of the sheet's filter, and of each Excel table on it."""
    folder, file = posixpath.split(name)
    ranges = sheet.findall("{*}autoFilter")
    for link in parse(parts.get(f"{folder}/_rels/{file}.rels", b"<Relationships/>")):
        target = posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/")
        if link.get("Type", "").endswith("/table") and parts.get(target):
            ranges.append(parse(parts[target]))
    for cells in ranges:
        if number := _ROW_NUMBER.search(cells.get("ref", "")):
            yield number[0], Role.HEADERLESS if cells.get("headerRowCount") == "0" else Role.HEADER


def _mark(cell: etree._Element, mark: str, strings: list[etree._Element]) -> None:
    """A cell that holds a number is left alone."""
    number = cell.findtext("{*}v", "").strip()
    if cell.get("t") == "s" and number.isdecimal() and int(number) < len(strings):
        own = copy.deepcopy(strings[int(number)])  # other cells may share the string
        own.tag = etree.QName(etree.QName(cell).namespace, "is").text
        cell[:] = [own]
        cell.set("t", "inlineStr")
    text = cell.find("{*}v") if cell.get("t") == "str" else cell.find("{*}is//{*}t")
    if text is not None and text.text:
        text.text = mark + text.text
