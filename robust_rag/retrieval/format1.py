"""The file list of a format 1 index, as format 2 has it.

Format 1 knew a file only by its path from the index folder. It had no keyword index, and its
passages had no headings, so each file is read again the next time that it is named.
"""

import re
from itertools import accumulate
from pathlib import Path

from pydantic import BaseModel, Field

from robust_rag.retrieval.folder import Config, IndexedFile, data_folder, read_files
from robust_rag.retrieval.locations import (
    decode,
    describe_root,
    encode,
    has_content,
    is_gone,
    real_path,
)
from robust_rag.retrieval.passages import Passages

READER_VERSION = 1
"""Marks a file's record as one from format 1, until the file is read again."""

_PLACE_IN_FILE = re.compile(r"#page=\d+$|:\d+$")


class _File(BaseModel):
    path: str
    sha256: str
    passages: int = Field(ge=1)


def migrate_files(folder: Path, config: Config) -> list[IndexedFile]:
    files = read_files(folder, config, _File)
    passages = Passages(data_folder(folder, config))
    starts = accumulate((file.passages for file in files), initial=0)
    return [_migrated(f, passages[at].source, folder) for f, at in zip(files, starts, strict=False)]


def _migrated(file: _File, source: str, folder: Path) -> IndexedFile:
    path = folder / decode(file.path)
    named = Path(_PLACE_IN_FILE.sub("", source))
    if named.name != path.name:  # a JSON line or a dump may give a source of its own
        named = path
    root = describe_root(real_path(path.parent), folder)
    if _source_is_better(named, path, file.sha256):
        root = root.model_copy(update={"absolute": encode(real_path(named.parent))})
    return IndexedFile(
        root=root,
        name=encode(Path(path.name)),
        source=encode(named),
        sha256=file.sha256,
        passages=file.passages,
        reader_version=READER_VERSION,
    )


def _source_is_better(source: Path, path: Path, sha256: str) -> bool:
    """If the index has moved alone, the source still leads to the file, and `path` does not."""
    if source.is_absolute() or is_gone(path.parent):
        return True
    if is_gone(path):
        return not is_gone(source)
    if real_path(source) == real_path(path):
        return False
    return has_content(source, sha256) and not has_content(path, sha256)
