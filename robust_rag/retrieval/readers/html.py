"""HTML files."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import BinaryIO

from w3lib.encoding import html_body_declared_encoding

from robust_rag.retrieval.readers.decoding import decode, whole
from robust_rag.retrieval.sections import Document, sections
from robust_rag.retrieval.webpage import title_and_blocks


def read_html(file: BinaryIO, name: str) -> Iterator[Document]:
    data = whole(file)
    title, blocks = title_and_blocks(decode(data, html_body_declared_encoding(data)))
    return sections(Document(title or PurePosixPath(name).stem, name, ""), blocks)
