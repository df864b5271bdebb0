"""Files to documents. A reader takes an open file and its name, and raises `DocumentError`."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from robust_rag.retrieval.chunks import Document
from robust_rag.retrieval.readers.dump import read_compressed_dump, read_dump
from robust_rag.retrieval.readers.json_lines import read_json_lines
from robust_rag.retrieval.readers.pdf import read_pdf
from robust_rag.retrieval.readers.prose import read_html, read_markdown, read_text

READERS: dict[str, Callable[[BinaryIO, str], Iterator[Document]]] = {
    ".txt": read_text,
    ".text": read_text,
    ".rst": read_text,
    ".md": read_markdown,
    ".markdown": read_markdown,
    ".html": read_html,
    ".htm": read_html,
    ".xhtml": read_html,
    ".pdf": read_pdf,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".xml": read_dump,
    ".bz2": read_compressed_dump,
}
