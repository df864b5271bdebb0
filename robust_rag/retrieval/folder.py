"""The index folder: its format, and how one state of it replaces another.

    robust_rag_index.json      the format version, the embedding model, and the current generation
    robust_rag_data_N/         generation N, never changed once written
        vectors.faiss          vector i belongs to line i of the passages
        passages.jsonl         title, source and text; headings, date and priority where given
        offsets.u64            the byte at which each line starts, then the file's size
        keywords/              the BM25 index of the same passages
        files.jsonl            the indexed files, in the order of their passages
    robust_rag_unfinished/     a writer's work, which readers ignore

A writer makes a whole new generation and then replaces the config, which is the one atomic step.
Readers therefore take no lock. A later release may add fields and files, which this one ignores;
any other change needs a new format version, and a reader for each earlier one.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from robust_rag.errors import SearchIndexError
from robust_rag.retrieval.text import one_line

FORMAT_VERSION = 2
CONFIG, UNFINISHED = "robust_rag_index.json", "robust_rag_unfinished"
VECTORS, PASSAGES, OFFSETS, FILES = "vectors.faiss", "passages.jsonl", "offsets.u64", "files.jsonl"
KEYWORDS = "keywords"
_LOCK, _DATA = "robust_rag_index.lock", "robust_rag_data_"


class ModelCard(BaseModel):
    """An embedding model's name, and its vector for one text, by which it is recognised."""

    name: str
    probe_text: str
    probe_vector: list[float] = Field(min_length=1)
    prefixes: tuple[str, str] = ("", "")
    """What was put before queries and passages, beyond the model's own prompts."""
    revision: str | None = None
    """Its commit on the Hub. None for a folder, or for an embedder of the caller's own."""


class Config(BaseModel):
    format_version: int = FORMAT_VERSION
    generation: int = Field(ge=1)
    passages: int = Field(ge=0)
    exact_limit: int = Field(ge=0)
    sizes: dict[str, int] = {}
    """The bytes in each file of the generation, which give away an incomplete copy."""
    embedder: ModelCard


class Root(BaseModel, frozen=True):
    """A folder or file that was named. Paths here and below are percent-encoded."""

    relative: str
    """From the index folder, so that the two can move together."""
    absolute: str
    """So that the index can move alone."""
    is_mount: bool


class IndexedFile(BaseModel):
    root: Root
    name: str
    """Its path from the root."""
    source: str
    """Its path as the user named it."""
    sha256: str
    passages: int = Field(ge=0)
    reader_version: int


class _HasPassages(Protocol):
    passages: int


File = TypeVar("File", bound=_HasPassages)


def is_index(folder: Path) -> bool:
    return (folder / CONFIG).is_file() or (folder / UNFINISHED).is_dir()


def data_folder(folder: Path, config: Config) -> Path:
    return folder / f"{_DATA}{config.generation}"


def damaged(path: Path, why: str) -> SearchIndexError:
    return SearchIndexError(
        f"{one_line(path)} is damaged: {why}. Copy the index again, or build it in a new folder."
    )


def read_config(folder: Path) -> Config:
    path = folder / CONFIG
    if not path.is_file():
        state = "holds an unfinished index" if is_index(folder) else "is not an index"
        raise SearchIndexError(
            f"{one_line(folder)} {state}. Build it with `robust-rag index PATH... --out DIR`."
        )
    try:
        fields = json.loads(path.read_bytes())
        version = fields["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, "it is not JSON with a format_version") from error
    if version not in (1, FORMAT_VERSION):
        raise SearchIndexError(
            f"{one_line(folder)} is an index of format {version!r}; this release reads up to "
            f"{FORMAT_VERSION}. Upgrade robust-rag."
        )
    try:
        return Config.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error


def check_sizes(folder: Path, config: Config) -> None:
    keyword_files = [name for name in config.sizes if name.startswith(f"{KEYWORDS}/")]
    for name in (VECTORS, PASSAGES, OFFSETS, FILES, *keyword_files):
        path = data_folder(folder, config) / name
        if not path.is_file():
            raise damaged(folder, f"{path.parent.name}/{name} is missing")
        if (size := path.stat().st_size) != config.sizes.get(name):
            raise damaged(path, f"it has {size} bytes, not {config.sizes.get(name)}")


def read_files(folder: Path, config: Config, kind: type[File]) -> list[File]:
    path = data_folder(folder, config) / FILES
    try:
        files = list(map(TypeAdapter(kind).validate_json, path.read_bytes().splitlines()))
    except ValidationError as error:
        raise damaged(path, "a line does not describe a file") from error
    if sum(file.passages for file in files) != config.passages:
        raise damaged(path, f"its passages do not add up to {config.passages}")
    return files


def write_files(data: Path, files: Iterable[IndexedFile]) -> None:
    (data / FILES).write_bytes(b"".join(f.model_dump_json().encode() + b"\n" for f in files))


@contextmanager
def writing(folder: Path) -> Iterator[Config | None]:
    """Be the folder's one writer. Gives its config, or None for a new index.

    Work in `UNFINISHED` is kept for the next writer if the block fails.
    """
    if not is_index(folder) and folder.exists() and not _vacant(folder):
        raise SearchIndexError(f"{one_line(folder)} is neither an index nor an empty folder.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it will hold the documents' text
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise SearchIndexError(
            f"Another process is writing to {one_line(folder)}. Try again when it has finished."
        ) from error
    try:
        config = read_config(folder) if (folder / CONFIG).exists() else None
        if config:
            check_sizes(folder, config)
        _drop_generations(folder, but=config)
        (folder / UNFINISHED).mkdir(exist_ok=True)
        yield config
        shutil.rmtree(folder / UNFINISHED)
    finally:
        lock.release()


def commit(folder: Path, data: Path, config: Config) -> None:
    """Make the files in `data` the index. A crash at any point leaves the old one or the new."""
    files = (path for path in data.rglob("*") if path.is_file())
    sizes = {path.relative_to(data).as_posix(): path.stat().st_size for path in files}
    config = config.model_copy(update={"sizes": sizes})
    draft = folder / UNFINISHED / CONFIG
    draft.write_text(config.model_dump_json(indent=1) + "\n", encoding="utf-8")
    _sync(*data.rglob("*"), data, draft)
    data.rename(data_folder(folder, config))
    _sync(folder)
    draft.replace(folder / CONFIG)
    _sync(folder)
    _drop_generations(folder, but=config)


def _vacant(folder: Path) -> bool:
    return folder.is_dir() and all(p.name[0] == "." or p.name == _LOCK for p in folder.iterdir())


def _drop_generations(folder: Path, but: Config | None) -> None:
    for path in folder.glob(f"{_DATA}*"):
        if path.name.removeprefix(_DATA).isdigit() and not (
            but and path == data_folder(folder, but)
        ):
            shutil.rmtree(path, ignore_errors=True)  # Windows keeps what a reader has open


def _sync(*paths: Path) -> None:
    for path in paths:
        if os.name == "posix" or path.is_file():
            descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
