"""Files to sections. A reader takes an open file and its name, and raises `DocumentError`."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from robust_rag.retrieval.readers.delimited import read_delimited
from robust_rag.retrieval.readers.dump import read_compressed_dump, read_dump
from robust_rag.retrieval.readers.html import read_html
from robust_rag.retrieval.readers.json_lines import read_json_lines
from robust_rag.retrieval.readers.markdown import read_markdown
from robust_rag.retrieval.readers.office import read_slides, read_word, read_workbook
from robust_rag.retrieval.readers.pdf import read_pdf
from robust_rag.retrieval.readers.plain import read_text
from robust_rag.retrieval.sections import Document

READERS: dict[str, Callable[[BinaryIO, str], Iterator[Document]]] = {
    ".txt": read_text,
    ".text": read_text,
    ".rst": read_text,
    ".md": read_markdown,
    ".markdown": read_markdown,
    ".mdx": read_markdown,
    ".html": read_html,
    ".htm": read_html,
    ".xhtml": read_html,
    ".pdf": read_pdf,
    ".docx": read_word,
    ".pptx": read_slides,
    ".xlsx": read_workbook,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".xml": read_dump,
    ".bz2": read_compressed_dump,
}
