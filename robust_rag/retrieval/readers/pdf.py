"""PDF: one document a page, so that a source names the page."""

import logging
from collections.abc import Iterator
from contextlib import closing
from pathlib import PurePosixPath
from typing import BinaryIO

import pypdfium2

from robust_rag.errors import DocumentError
from robust_rag.retrieval.chunks import Document
from robust_rag.retrieval.text import one_line

log = logging.getLogger(__name__)


def read_pdf(file: BinaryIO, name: str) -> Iterator[Document]:
    blank = 0
    try:
        with closing(pypdfium2.PdfDocument(file)) as pdf:
            title = pdf.get_metadata_value("Title").strip() or PurePosixPath(name).stem
            pages = len(pdf)
            for number in range(pages):
                with closing(pdf[number]) as page:
                    text = page.get_textpage().get_text_bounded()
                blank += not text.strip()
                yield Document(title, f"{name}#page={number + 1}", text)
    except pypdfium2.PdfiumError as error:
        locked = error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD
        raise DocumentError(
            "needs a password; save a copy without one" if locked else "damaged, or not a PDF"
        ) from error
    if blank == pages:
        raise DocumentError("no page has text; a scan needs OCR first")
    if blank:
        log.warning("%s: no text on %d of %d pages; scans need OCR.", one_line(name), blank, pages)
