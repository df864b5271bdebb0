"""CSV and TSV: one table a file."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePosixPath
from typing import BinaryIO

from robust_rag.errors import DocumentError
from robust_rag.retrieval.readers.decoding import decode, whole
from robust_rag.retrieval.sections import Document
from robust_rag.retrieval.tables import header_position, reads_as_names, table_text
from robust_rag.retrieval.text import without_unseen

_DELIMITERS = "\t;|,"  # in a tie the comma loses, since prose and decimal numbers hold it too
_DECLARED = re.compile(r"sep=(.)\n")  # Excel's own first line
_SAMPLE_ROWS = 200


def read_delimited(file: BinaryIO, name: str) -> Iterator[Document]:
    text = without_unseen(decode(whole(file)))
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if declared := _DECLARED.match(text):
        delimiter, text = declared[1], text[declared.end() - 1 :]
    else:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _evenness(text, delimiter))
    rows = _rows(text, delimiter) if _evenness(text, delimiter) else _rows(text, "\t")
    _check_widths(rows, delimiter)
    yield Document(PurePosixPath(name).stem, name, table_text(rows.values(), expect_header=True))


def _evenness(text: str, delimiter: str) -> int:
    """How many of the first rows have the same number of cells, or 0 for a single column."""
    first_line = text.lstrip().partition("\n")[0]
    if delimiter == "," and "," not in first_line and text.count(",") == text.count(", "):
        return 0  # one column of prose, or of names such as "Smith, Ann"
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(row) for row in islice(rows, _SAMPLE_ROWS) if row)
    single = widths.pop(1, 0)
    is_one_column = single > widths.total() and max(widths.values(), default=0) < 2
    return 0 if is_one_column else max(widths.values(), default=0)


def _rows(text: str, delimiter: str) -> dict[int, list[str]]:
    """Each row by the line that it starts on."""
    # A quote that is never closed swallows the rest of the file, and this last row with it.
    reader = csv.reader(
        io.StringIO(f"{text}\n\0"),
        delimiter=delimiter,
        skipinitialspace=True,
        quotechar=None if delimiter == "\t" and _has_stray_quotes(text) else '"',
    )
    rows, line = {}, 1
    for cells in reader:
        rows[line] = [cell.strip() for cell in cells]
        line = reader.line_num + 1
    line, last = rows.popitem()
    if last != ["\0"]:
        raise DocumentError(f"line {line} opens a double quote that is never closed")
    return rows


def _has_stray_quotes(text: str) -> bool:
    """Excel quotes the cells of a TSV file, but most programs write a quote as it is."""
    try:
        deque(csv.reader(io.StringIO(text), delimiter="\t", strict=True), maxlen=0)
    except csv.Error:
        return True
    return False


def _check_widths(rows: dict[int, list[str]], delimiter: str) -> None:
    """A delimiter in an unquoted cell would put each later value under the wrong name."""
    if not rows:
        return
    header = list(rows.values())[header_position(list(rows.values()))]
    for line, row in rows.items():
        if reads_as_names(header) and any(row[len(header) :]):
            raise DocumentError(
                f"line {line} has {len(row)} cells under {len(header)} column names; "
                f"put double quotes around a cell that holds {delimiter!r}"
            )
