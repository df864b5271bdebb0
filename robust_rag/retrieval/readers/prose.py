"""Plain text, Markdown and HTML: one document a file."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePosixPath
from typing import BinaryIO

import charset_normalizer
from markdown_it import MarkdownIt
from w3lib.encoding import html_body_declared_encoding

from robust_rag.errors import DocumentError
from robust_rag.retrieval.chunks import Document
from robust_rag.retrieval.webpage import title_and_text

SIZE_LIMIT = 64 * 2**20
"""The most that is held in memory as one document."""

_OPENING = 10_000  # characters in which a Markdown title is looked for
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)---[ \t]*\n", re.DOTALL)
_TITLE_FIELD = re.compile(r"""^title: *(["']?)(\w.*?)\1 *$""", re.MULTILINE | re.IGNORECASE)
_INLINE_FILE = re.compile(r"data:[\w/+.-]{1,60};base64,[A-Za-z0-9+/=]+")


def read_text(file: BinaryIO, name: str) -> Iterator[Document]:
    yield Document(PurePosixPath(name).stem, name, _decode(_whole(file)))


def read_markdown(file: BinaryIO, name: str) -> Iterator[Document]:
    """The markup stays, since language models read it well."""
    text = _INLINE_FILE.sub("", _decode(_whole(file)))
    yield Document(_markdown_title(text[:_OPENING]) or PurePosixPath(name).stem, name, text)


def read_html(file: BinaryIO, name: str) -> Iterator[Document]:
    data = _whole(file)
    title, text = title_and_text(_decode(data, html_body_declared_encoding(data)))
    yield Document(title or PurePosixPath(name).stem, name, text)


def _whole(file: BinaryIO) -> bytes:
    data = file.read(SIZE_LIMIT + 1)
    if len(data) > SIZE_LIMIT:
        raise DocumentError(f"over the limit of {SIZE_LIMIT >> 20} MiB for one document; split it")
    return data


def _decode(data: bytes, declared: str | None = None) -> str:
    """Unicode or the declared encoding. A guess at a code page would garble names unnoticed."""
    allowed = [*filter(None, [declared]), "utf_8", "utf_16", "utf_32"]
    match = charset_normalizer.from_bytes(data, cp_isolation=allowed, threshold=math.inf).best()
    text = str(match or "").rstrip("\0\x1a")  # padding, and DOS's end-of-file mark
    if match is None or text.count("\0") > 1 + len(text) // 100:  # binary, or unmarked UTF-16
        raise DocumentError("not Unicode text; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)


def _markdown_title(text: str) -> str | None:
    """The title in the front matter, or else the first top-level heading."""
    text = text.lstrip("\ufeff\n")
    if front := _FRONT_MATTER.match(text):
        if field := _TITLE_FIELD.search(front[1]):
            return field[2]
        text = text[front.end() :]
    for opening, inline in pairwise(MarkdownIt().parse(text)):
        if (opening.type, opening.tag) == ("heading_open", "h1"):
            words = (t for t in inline.children or () if t.type in ("text", "code_inline"))
            return "".join(token.content for token in words).strip()
    return None
