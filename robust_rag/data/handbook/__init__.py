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

_FOLDER = "tts_handbook/2025/"
_UPSTREAM = ("18F/handbook", "1e4955634d0369f17e5bbc0ebbf8f62e2a3dfe4b")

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


def load_questions() -> list[Question]:
    lines = (resources.files(__name__) / "questions.jsonl").read_bytes().splitlines()
    return [Question.model_validate_json(line) for line in lines]


def pages() -> dict[str, File]:
    """The handbook's files, by page name."""
    names = [file.path.removeprefix(_FOLDER) for file in pinned(f"{_FOLDER}*", *_UPSTREAM)]
    return {
        name: pinned(_FOLDER + name, *_UPSTREAM, Path("pages", name).parent.as_posix())[0]
        for name in names
    }


def write_pages(folder: Path) -> Path:
    """Copy the handbook to a folder, for `build_index`, and return the folder."""
    for name, file in pages().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.fetch(), folder / name)
    return folder


def _words(text: str) -> str:
    words = re.findall(r"[^\W_]+", text.casefold())
    return f" {' '.join(words)} "
