"""Word, PowerPoint and Excel files, through anydoc's document model."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import BinaryIO

import anydoc

from robust_rag.errors import DocumentError
from robust_rag.retrieval.readers import ooxml
from robust_rag.retrieval.readers.sheet_marks import unmarked
from robust_rag.retrieval.sections import (
    IMPLIED_LEVEL,
    Block,
    Document,
    Heading,
    could_be_heading,
    sections,
    title_heading,
)
from robust_rag.retrieval.sheets import sheet_texts
from robust_rag.retrieval.tables import Merged, header_position, table_text


def read_word(file: BinaryIO, name: str) -> Iterator[Document]:
    content = _convert(ooxml.word_package(file), "docx")
    blocks = list(_blocks(content.blocks))
    document = Document(title_heading(blocks) or PurePosixPath(name).stem, name, "")
    yield from sections(document, blocks)
    notes = (_text(note.blocks) for note in content.notes)
    yield document._replace(text="\n".join(notes), headings=("Notes",))


def read_slides(file: BinaryIO, name: str) -> Iterator[Document]:
    for number, package in ooxml.slide_packages(file):
        slide = Document(PurePosixPath(name).stem, f"{name}#slide={number}", "")
        yield from sections(slide, _blocks(_convert(package, "pptx").blocks))


def read_workbook(file: BinaryIO, name: str) -> Iterator[Document]:
    blocks: list[Block] = []
    for block in _convert(ooxml.workbook_package(file), "xlsx").blocks:
        if block.table:
            blocks += sheet_texts(map(unmarked, _rows(block.table)))
        else:
            blocks += _blocks([block])
    return sections(Document(PurePosixPath(name).stem, name, ""), blocks)


def _convert(package: bytes, kind: anydoc.Format) -> anydoc.Document:
    try:
        return anydoc.to_document(package, kind)
    except anydoc.ResourceLimitError as error:
        raise DocumentError(f"too large to read ({error.limit}); split it") from error
    except anydoc.ConvertError as error:
        raise DocumentError(f"damaged, or not a .{kind} file") from error


def _blocks(blocks: Iterable[anydoc.Block] | None) -> Iterator[Block]:
    for block in blocks or ():
        words = _words(block.content)
        if block.kind == "heading":
            yield Heading(block.level or 1, words)
        elif could_be_heading(words) and _is_bold(block.content or ()):
            yield Heading(IMPLIED_LEVEL, words)
        elif block.list:
            yield "\n".join(_items(block.list))
        elif block.table and block.table.kind == "layout":
            cells = (slot.cell for row in block.table.grid for slot in row if slot.cell)
            yield from _blocks(inner for cell in cells for inner in cell.blocks)
        elif block.table:
            yield _table(block.table)
        else:
            yield _unmarked_text(block.text) or words or _text(block.blocks)


def _text(blocks: Iterable[anydoc.Block] | None) -> str:
    return "\n".join(block if isinstance(block, str) else block.text for block in _blocks(blocks))


def _items(items: anydoc.List) -> Iterator[str]:
    for number, item in enumerate(items.items, items.start):
        marker = item.marker_label or _marker(items.marker, number)
        yield f"{marker} " + _text(item.blocks).replace("\n", "\n  ")


def _marker(kind: str, number: int) -> str:
    if kind.endswith("alpha") and 1 <= number <= 26:
        letter = chr(ord("a") + number - 1)
        return f"{letter.upper() if kind == 'upper_alpha' else letter}."
    return "-" if kind == "bullet" else f"{number}."


def _table(table: anydoc.Table) -> str:
    rows = _rows(table)
    inlines = (inline for row in table.grid for inline in _inlines(row))
    if not any(ooxml.NO_HEADER in (inline.text or "") for inline in inlines):
        return table_text(rows)
    first_row = table.grid[header_position(rows)]
    return table_text(rows, headerless=not _is_bold(_inlines(first_row)))


def _inlines(row: Iterable[anydoc.CellSlot]) -> Iterator[anydoc.Inline]:
    for slot in row:
        for block in slot.cell.blocks if slot.cell else ():
            yield from block.content or ()


def _rows(table: anydoc.Table) -> list[list[str]]:
    rows = [[_text(slot.cell.blocks) if slot.cell else "" for slot in row] for row in table.grid]
    for row, slots in zip(rows, table.grid, strict=True):
        for column, slot in enumerate(slots):
            if slot.origin_row is not None and slot.origin_col is not None:
                text = rows[slot.origin_row][slot.origin_col]
                row[column] = text if slot.origin_col == column else Merged(text)
    return rows


def _is_bold(inlines: Iterable[anydoc.Inline]) -> bool:
    return all(inline.style and inline.style.bold for inline in inlines if _words([inline]).strip())


def _words(inlines: Iterable[anydoc.Inline] | None) -> str:
    return "".join(map(_inline, inlines or ()))


def _inline(inline: anydoc.Inline) -> str:
    if inline.kind == "line_break":
        return "\n"
    if inline.kind == "checkbox":
        return "[x]" if inline.checked else "[ ]"
    if inline.target and inline.target.kind == "external":
        return f"[{_words(inline.content)}]({inline.target.value})"
    text = _unmarked_text(inline.text) or inline.alt or _words(inline.content)
    return f"~~{text}~~" if inline.style and inline.style.strike else text


def _unmarked_text(text: str | None) -> str:
    return (text or "").replace(ooxml.NO_HEADER, "")
