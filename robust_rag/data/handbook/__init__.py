"""The handbook set: model-written questions on a real staff handbook, as employees type them.

The handbook is that of the US Technology Transformation Services in February 2025 (CC0). Its
pages are downloaded like any data set's files.
"""

import re
import shutil
from importlib import resources
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from robust_rag.data.download import File, pinned

_EDITIONS = {
    2025: ("1e4955634d0369f17e5bbc0ebbf8f62e2a3dfe4b", "pages"),
    2021: ("8b508acd26c707e407ebc3259200eacefe6cae86", "_pages"),
}
"""Each one's commit in 18F/handbook, and its folder there."""

Kind = Literal[
    "fact", "yes-no", "how-to", "why", "list", "keywords", "typo", "follow-up", "unanswerable"
]


class Question(BaseModel, frozen=True, extra="forbid"):
    question: str
    previous: str | None = None
    """The question that a follow-up comes after."""
    kind: Kind
    answer: str | None
    """A reference answer, or None where the handbook has none."""
    keywords: tuple[str, ...] = ()
    """A passage that answers holds one of these."""
    page: str
    """The page that answers, or else the nearest in topic. It decides the split."""
    other_pages: tuple[str, ...] = ()
    """Further pages that answer."""
    split: Literal["validation", "test"]

    @property
    def query(self) -> str:
        """What to search for. A follow-up means little without the question before it."""
        return f"{self.previous} {self.question}" if self.previous else self.question

    def is_on_page(self, source: str) -> bool:
        """Whether a passage with this source comes from a page that answers."""
        return any(f"/{source}".endswith(f"/{page}") for page in (self.page, *self.other_pages))

    def is_answered_by(self, text: str, source: str) -> bool:
        """Whether a passage comes from a page that answers, and holds a keyword."""
        has_keyword = any(_words(keyword) in _words(text) for keyword in self.keywords)
        return has_keyword and self.is_on_page(source)


class Change(BaseModel, frozen=True, extra="forbid"):
    """A model-written sentence that contradicts one of the handbook's."""

    split: Literal["validation", "test"]
    page: str
    locator: str
    """A few words of the real sentence."""
    heading: str
    change: str
    reworded: bool
    question: str
    old: str
    new: str
    """The short answer by the change."""

    def is_on_page(self, source: str) -> bool:
        return f"/{source}".endswith(f"/{self.page}")

    def is_in(self, text: str, source: str) -> bool:
        """Whether a passage holds the real sentence."""
        return self.is_on_page(source) and _words(self.locator) in _words(text)


def load_questions() -> list[Question]:
    return [Question.model_validate_json(line) for line in _lines("questions.jsonl")]


def load_changes() -> list[Change]:
    return [Change.model_validate_json(line) for line in _lines("changes.jsonl")]


def pages(year: int = 2025) -> dict[str, File]:
    """The handbook's files, by page name. There is an edition of December 2021 too."""
    (commit, root), ours = _EDITIONS[year], f"tts_handbook/{year}/"
    upstream = "18F/handbook", commit
    names = [file.path.removeprefix(ours) for file in pinned(f"{ours}*", *upstream)]
    return {
        name: pinned(ours + name, *upstream, Path(root, name).parent.as_posix())[0]
        for name in names
    }


def write_pages(folder: Path, year: int = 2025) -> Path:
    """Copy the handbook to a folder, for `build_index`, and return the folder."""
    for name, file in pages(year).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.fetch(), folder / name)
    return folder


def _lines(name: str) -> list[bytes]:
    return (resources.files(__name__) / name).read_bytes().splitlines()


def _words(text: str) -> str:
    words = re.findall(r"[^\W_]+", text.casefold())
    return f" {' '.join(words)} "
