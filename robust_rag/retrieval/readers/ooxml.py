"""Prepare Office packages for anydoc.

It would show hidden text and slides, read 10^6 as 106, run one slide into the next, and drop
non-breaking hyphens, the rows that a filter hides, and what marks a table's header.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from lxml import etree

from robust_rag.errors import DocumentError
from robust_rag.retrieval.readers.decoding import SIZE_LIMIT
from robust_rag.retrieval.readers.sheet_marks import mark_headers
from robust_rag.retrieval.readers.xml_parts import parse
from robust_rag.retrieval.text import ORDINAL_ENDINGS

NO_HEADER = "\ufdd2"
"""A noncharacter, put before the first text of a table whose file says that it has no header."""

_XML_LIMIT = 4 * SIZE_LIMIT
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # an encrypted package, or Office 2003's format
_PRESENTATION = "ppt/presentation.xml"
# Word's way to say it, and then PowerPoint's.
_IS_RAISED = etree.XPath("*/*[local-name()='vertAlign']/@*='superscript' or */@baseline > 0")
_CAN_FOLD_ROWS = re.compile(rb"autoFilter|tablePart|outlineLevel=\"[1-9]")
_HIDDEN_ROW = re.compile(rb'(<(?:\w+:)?row\b[^<>]*?) hidden="(?:1|true)"')
_OFF = ("0", "false", "off")
_FIRST_ROW_BIT = 0x20


def word_package(file: BinaryIO) -> bytes:
    parts = _parts(file, "docx")
    for name in parts:
        if name.startswith("word/") and name.count("/") == 1 and name.endswith(".xml"):
            parts[name] = _prepared(parts[name])
    return _zipped(parts)


def workbook_package(file: BinaryIO) -> bytes:
    parts = _parts(file, "xlsx")
    for name, xml in parts.items():
        if name.startswith("xl/worksheets/") and _CAN_FOLD_ROWS.search(xml):
            parts[name] = _HIDDEN_ROW.sub(rb"\1", xml)
    mark_headers(parts)
    return _zipped(parts)


def slide_packages(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each slide that is shown, with its number, as a presentation of its own."""
    parts = _parts(file, "pptx")
    if _PRESENTATION not in parts:
        raise DocumentError("damaged, or not a .pptx file")
    presentation = parse(parts.pop(_PRESENTATION))
    links = parse(parts["ppt/_rels/presentation.xml.rels"])
    targets = {link.get("Id"): link.get("Target") for link in links}
    for name in parts:
        if name.startswith("ppt/slides/") and name.endswith(".xml"):
            parts[name] = _prepared(parts[name])
    shared = _zipped(parts)
    for slides in presentation.findall("{*}sldIdLst"):
        for number, slide in enumerate(list(slides), 1):
            [link] = slide.xpath("@*[local-name()='id' and namespace-uri()]")
            name = "ppt/" + targets[link].removeprefix("/ppt/")
            if parse(parts[name]).get("show") not in _OFF:
                slides[:] = [slide]
                yield number, _zipped({_PRESENTATION: etree.tostring(presentation)}, shared)


def _parts(file: BinaryIO, kind: str) -> dict[str, bytes]:
    """The package's XML. Pictures and films are left empty, as they hold no text."""
    if file.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE:
        raise DocumentError(f"needs a password, or is of an older format; save a plain .{kind}")
    try:
        with zipfile.ZipFile(file) as package:
            xml = [i for i in package.infolist() if i.filename.endswith((".xml", ".rels"))]
            if sum(info.file_size for info in xml) > _XML_LIMIT:
                raise DocumentError(f"over the limit of {_XML_LIMIT >> 20} MiB of XML; split it")
            empty = dict.fromkeys(package.namelist(), b"")
            return empty | {info.filename: package.read(info) for info in xml}
    except zipfile.BadZipFile as error:
        raise DocumentError(f"damaged, or not a .{kind} file") from error


def _prepared(xml: bytes) -> bytes:
    root = parse(xml)
    _make_runs_plain(root)
    for table in root.iter("{*}tbl"):
        if _says_no_header(table):
            _mark_headerless(table)
    return etree.tostring(root)


def _make_runs_plain(root: etree._Element) -> None:
    """Spell out hyphens, empty the hidden runs of text, and put "^" before the raised ones."""
    was_raised = False
    for run in root.iter("{*}r"):
        for hyphen in run.findall("{*}noBreakHyphen"):
            hyphen.tag, hyphen.text = etree.QName(etree.QName(run).namespace, "t").text, "-"
        texts = run.findall("{*}t")
        hidden = run.find("{*}rPr/{*}vanish")
        if hidden is not None and not any(value in _OFF for value in hidden.values()):
            for text in texts:
                text.text = ""
        words = "".join(text.text or "" for text in texts).strip()
        is_raised = bool(_IS_RAISED(run))
        if is_raised and not was_raised and words and words not in ORDINAL_ENDINGS:
            texts[0].text = f"^{texts[0].text or ''}"
        was_raised = is_raised


def _says_no_header(table: etree._Element) -> bool:
    """Whether the "Header Row" option is off. anydoc would guess at a header regardless."""
    if table.find("{*}tr/{*}tc/{*}txBody") is not None:  # PowerPoint
        properties = table.find("{*}tblPr")
        return properties is None or properties.get("firstRow", "0") in _OFF
    repeated = table.find("{*}tr/{*}trPr/{*}tblHeader")
    if repeated is not None and not any(value in _OFF for value in repeated.values()):
        return False
    look = table.find("{*}tblPr/{*}tblLook")
    if look is None:
        return False
    options = {etree.QName(name).localname: value for name, value in look.items()}
    if "firstRow" in options:
        return options["firstRow"] in _OFF
    return not int(options.get("val") or "0", 16) & _FIRST_ROW_BIT  # as Word 2007 writes it


def _mark_headerless(table: etree._Element) -> None:
    for path in ("{*}tr/{*}tc/{*}p/{*}r/{*}t", "{*}tr/{*}tc/{*}txBody/{*}p/{*}r/{*}t"):
        for text in table.iterfind(path):
            if text.text and text.text.strip():
                text.text = NO_HEADER + text.text
                return


def _zipped(parts: dict[str, bytes], onto: bytes = b"") -> bytes:
    buffer = io.BytesIO(onto)
    with zipfile.ZipFile(buffer, "a") as package:
        for name, content in parts.items():
            package.writestr(name, content)
    return buffer.getvalue()
