"""JSON Lines: one document a line, streamed."""

import io
import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from robust_rag.errors import DocumentError
from robust_rag.retrieval.readers.decoding import SIZE_LIMIT
from robust_rag.retrieval.readers.plain import text_blocks
from robust_rag.retrieval.sections import Document, sections
from robust_rag.retrieval.trust import TrustReader

_TEXT = ("text", "contents", "content", "page_content", "body")
_SOURCE = ("source", "url")
# Numbers stay as they were written; NaN is how pandas marks an empty cell.
_JSON = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)


def read_json_lines(file: BinaryIO, name: str) -> Iterator[Document]:
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    lines = io.TextIOWrapper(file, encoding)
    trust = TrustReader()
    try:
        for number, line in enumerate(iter(lambda: lines.readline(SIZE_LIMIT + 1), ""), 1):
            if len(line) > SIZE_LIMIT:
                raise DocumentError(f"line {number} is over the limit of {SIZE_LIMIT >> 20} MiB")
            if line := line.strip().strip("\ufeff\0\x1a"):  # joined files keep their marks
                document = _document(line, number, name, trust)
                yield from sections(document, text_blocks(document.text))
    except UnicodeError as error:
        raise DocumentError("not Unicode text; save it as UTF-8") from error
    finally:
        if not file.closed:
            lines.detach()  # the file is the caller's to close


def _document(line: str, number: int, name: str, trust: TrustReader) -> Document:
    try:
        row = _JSON.decode(line)
    except json.JSONDecodeError as error:
        raise DocumentError(
            f"line {number} is not one JSON object ({error.msg}: column {error.colno})"
        ) from error
    if not isinstance(row, dict):
        raise DocumentError(f"line {number} is not a JSON object")
    fields = _by_name(row)
    if fields.keys().isdisjoint(_TEXT):
        raise DocumentError(
            f"line {number} has none of the fields {', '.join(_TEXT)}; found {list(row)!r:.200}"
        )
    about = _by_name(fields.get("metadata")) | fields
    document = Document(
        title=_first(about, ("title",), number),
        source=_first(about, _SOURCE, number) or f"{name}:{number}",
        text=_first(fields, _TEXT, number),
    )
    return trust.apply(document, about, f"{name}, line {number}")


def _by_name(row: Any) -> dict[str, Any]:
    return {k.strip().casefold(): v for k, v in row.items()} if isinstance(row, dict) else {}


def _first(fields: dict[str, Any], names: tuple[str, ...], number: int) -> str:
    """The first of these fields that is filled in."""
    for name in names:
        value = fields.get(name)
        parts = value if isinstance(value, list) else [value]
        if not all(isinstance(part, str | None) for part in parts):
            raise DocumentError(f"line {number}: '{name}' must be text or a list of texts")
        if text := "\n".join(filter(None, parts)).strip():
            return text
    return ""
