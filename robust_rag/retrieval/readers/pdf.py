"""PDF, through LiteParse's layout analysis. A source names its page."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import PurePosixPath
from typing import BinaryIO

import pypdfium2
from liteparse import LiteParse

from robust_rag.errors import DocumentError
from robust_rag.retrieval.readers.hyphens import Hyphens, with_hyphens
from robust_rag.retrieval.readers.pdf_page import Page, Table, read_page
from robust_rag.retrieval.sections import Block, Document, Heading, could_be_heading, sections
from robust_rag.retrieval.tables import Row, reads_as_names, table_text
from robust_rag.retrieval.text import one_line

log = logging.getLogger(__name__)

_NO_TITLE = re.compile(r"untitled|\(anonymous\)|(?:powerpoint )?presentation", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_MARGIN_CHARS = 100  # a running header or footer may stand between the parts of a table


def read_pdf(file: BinaryIO, name: str) -> Iterator[Document]:
    data = file.read()
    title, page_count = _title_and_page_count(data)
    parser = LiteParse(
        ocr_enabled=False,
        output_format="markdown",
        max_pages=page_count,  # the default stops at 1,000
        keep_headers_footers=True,  # its search for them takes table rows too
        preserve_very_small_text=True,
        extract_blocks=True,
        extract_form_fields=True,
        extract_links=False,
        image_mode="off",
        quiet=True,
    )
    parsed = (page for batch in parser.parse_batches(data) for page in batch.result.pages)
    pages = [read_page(page) for page in parsed]
    blank = page_count - sum(bool(page.blocks or page.loose_text) for page in pages)
    if blank == page_count:
        raise DocumentError("no page has text; a scan needs OCR first")
    if blank:
        log.warning(one_line(f"{name}: no text on {blank} of {page_count} pages; scans need OCR."))
    hyphens = Hyphens(page.printed for page in pages)
    pages = [_with_compounds(page, hyphens.compounds(page.printed)) for page in pages]
    document = Document(title or PurePosixPath(name).stem, name, "")
    yield from sections(document, _blocks(document, pages))
    yield from (_on_page(document, page)._replace(text=page.loose_text) for page in pages)


def _title_and_page_count(data: bytes) -> tuple[str, int]:
    """This also refuses other formats, for which LiteParse would start LibreOffice."""
    try:
        with closing(pypdfium2.PdfDocument(data)) as pdf:
            title = pdf.get_metadata_value("Title").strip()
            return "" if _NO_TITLE.fullmatch(title) else title, len(pdf)
    except pypdfium2.PdfiumError as error:
        locked = error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD
        raise DocumentError(
            "needs a password; save a copy without one" if locked else "damaged, or not a PDF"
        ) from error


def _with_compounds(page: Page, compounds: dict[str, str]) -> Page:
    mend = partial(with_hyphens, compounds=compounds)
    blocks: list[Heading | Table | str] = []
    for block in page.blocks:
        if isinstance(block, Table):
            blocks.append(Table([list(map(mend, row)) for row in block.rows]))
        elif isinstance(block, Heading):
            blocks.append(Heading(block.level, mend(block.text)))
        else:
            blocks.append(mend(block))
    return page._replace(blocks=blocks, margin_lines=set(map(mend, page.margin_lines)))


def _on_page(document: Document, page: Page) -> Document:
    return document._replace(source=f"{document.source}#page={page.number}")


def _blocks(document: Document, pages: Iterable[Page]) -> Iterator[Block]:
    table: list[Row] = []  # one that the next page may continue
    margins: set[str] = set()
    for page in pages:
        yield _on_page(document, page)
        carried, table = table, []
        for block in _without_repeats(page, margins):
            if isinstance(block, Table):
                table, carried = _continued(block.rows, carried), []
                yield table_text(table)
                continue
            if isinstance(block, Heading) or len(block) > _MARGIN_CHARS:
                table, carried = [], []
            yield block


def _without_repeats(page: Page, margins: set[str]) -> Iterator[Heading | Table | str]:
    """A running header or footer is kept only once. `margins` gathers those seen so far."""
    for block in page.blocks:
        if isinstance(block, str) and block in page.margin_lines and could_be_heading(block):
            if block in margins:
                continue
            margins.add(block)
        yield block


def _continued(rows: list[list[str]], previous: list[Row]) -> list[Row]:
    """The rows under the header of the previous page's table, unless they have their own."""
    header, *data = previous or [()]
    if len(header) != len(rows[0]) or list(header) == rows[0] or not reads_as_names(header):
        return [*rows]
    data_has_digits = any(map(_has_digits, rows)) or (data and all(map(_has_digits, data)))
    has_own = reads_as_names(rows[0]) and not _has_digits(rows[0]) and data_has_digits
    return [*rows] if has_own else [header, *rows]


def _has_digits(row: Row) -> bool:
    return any(map(_DIGIT.search, row))
