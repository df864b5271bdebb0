"""Data sets by name: where their files come from, and how each becomes records."""

import csv
import gzip
import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

import pooch

from robust_rag.data.files import read_file
from robust_rag.data.record import Record
from robust_rag.errors import DataError

_GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class File:
    """One upstream file, pinned by its checksum."""

    path: str
    """Its place under `ROBUST_RAG_DATA`, and in the download cache."""
    url: str
    sha256: str

    def fetch(self) -> Path:
        """Return a verified copy, from `ROBUST_RAG_DATA` if that is set, else downloaded."""
        if folder := os.environ.get("ROBUST_RAG_DATA"):
            return self._verify(Path(folder).expanduser() / self.path)
        cached = pooch.os_cache("robust-rag") / self.path
        try:
            return Path(pooch.retrieve(self.url, self.sha256, cached.name, cached.parent))
        except (OSError, ValueError) as error:  # pooch reports a wrong checksum as ValueError
            raise DataError(
                f"Cannot download {self.url}: {error} To work offline, set ROBUST_RAG_DATA "
                f"to a folder that holds {self.path}."
            ) from error

    def _verify(self, path: Path) -> Path:
        fix = f"Copy it from {self.url}, or unset ROBUST_RAG_DATA to download it."
        try:
            found = pooch.file_hash(str(path))
        except OSError as error:
            raise DataError(f"{path}: cannot be read ({error.strerror}). {fix}") from error
        if found != self.sha256:
            raise DataError(f"{path}: its SHA-256 is {found}, not {self.sha256}. {fix}")
        return path


@dataclass(frozen=True, kw_only=True)
class Source:
    """A named data set."""

    files: tuple[File, ...]
    read: Callable[[list[Path]], Iterable[Record]]
    """Turns local copies of `files` into records."""
    credit: str
    licence: str
    measure_only: bool = False
    """The licence is non-commercial or unknown, so keep it out of weights that are shared."""


def load(name_or_path: str) -> list[Record]:
    """Read a data set in `SOURCES`, without repeated questions, or else a question file."""
    if source := SOURCES.get(name_or_path):
        records: dict[str, Record] = {}
        for record in source.read([file.fetch() for file in source.files]):
            records.setdefault(record.question, replace(record, source=name_or_path))
        return list(records.values())
    path = Path(name_or_path).expanduser()
    if not path.is_file():
        raise DataError(
            f"'{name_or_path}' is neither a file nor a data set. "
            f"The data sets are {', '.join(SOURCES)}."
        )
    return read_file(path)


def _read_starter(_: list[Path]) -> Iterator[Record]:
    folder = resources.files("robust_rag.data") / "starter"
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".jsonl"):
            with resources.as_file(entry) as path:
                yield from read_file(path)


def _read_nq(paths: list[Path]) -> Iterator[Record]:
    with gzip.open(paths[0]) as lines:
        for row in map(json.loads, lines):
            gold = next(passage for passage in row["ctxs"] if passage["isgold"])
            context = f"{gold['title']}\n{gold['text']}"
            yield Record(row["question"], tuple(row["answers"]), context, subject=gold["title"])


def _read_xquad(paths: list[Path]) -> Iterator[Record]:
    for article in json.loads(paths[0].read_bytes())["data"]:
        subject = article["title"].replace("_", " ")
        for paragraph in article["paragraphs"]:
            for row in paragraph["qas"]:
                answers = tuple(dict.fromkeys(answer["text"] for answer in row["answers"]))
                yield Record(
                    row["question"].strip(), answers, paragraph["context"], subject=subject
                )


def _read_popqa(paths: list[Path]) -> Iterator[Record]:
    for row in json.loads(paths[0].read_bytes()):
        # The other supporting paragraph is about the answer.
        title = row["s_wiki_title"]
        text = next(
            p["text"] for p in row["paragraphs"] if p["is_supporting"] and p["title"] == title
        )
        # Short aliases ("pol", "LA") turn up in unrelated replies.
        aliases = [alias for alias in json.loads(row["possible_answers"]) if len(alias) >= 4]
        answers = tuple(dict.fromkeys([row["obj"], *aliases]))
        yield Record(row["question"], answers, f"{title}\n{text}", subject=row["subj"])


def _read_sciq(paths: list[Path]) -> Iterator[Record]:
    for path in paths:
        with path.open(encoding="utf-8", newline="") as lines:
            for row in csv.DictReader(lines):
                answers = (row["correct_answer"].strip(),)
                yield Record(row["question"].strip(), answers, row["support"].strip())


_SCIQ = f"{_GITHUB}/hmuus01/Educational_QG/cf2c0c3e6d779e2215a0e080237d84bd1de782f1/data/sciq"

SOURCES: dict[str, Source] = {
    "starter": Source(
        files=(),
        read=_read_starter,
        credit="Model-written for robust-rag",
        licence="MIT",
    ),
    "nq": Source(
        files=(
            File(
                "nq_open_oracle/nq-open-oracle.jsonl.gz",
                f"{_GITHUB}/nelson-liu/lost-in-the-middle/"
                "29b8a6d042ce29abccee3db1a73171a107d7e6af/qa_data/nq-open-oracle.jsonl.gz",
                "6a7f72b846f663a133ef952244e5a4e43f06bcf190afe34e8fbe687ce0d1653e",
            ),
        ),
        read=_read_nq,
        credit="Natural Questions (Kwiatkowski et al.), with gold passages prepared by Liu et al.",
        licence="MIT; Wikipedia text is CC BY-SA",
    ),
    "xquad": Source(
        files=(
            File(
                "xquad/xquad.en.json",
                f"{_GITHUB}/google-deepmind/xquad/"
                "7d30520c717524000f0d9d2f9c10a069acd9d285/xquad.en.json",
                "e4c57d1c9143aaa1c5d265ba5987a65f4e69528d2a98f29d6e75019b10344f29",
            ),
        ),
        read=_read_xquad,
        credit="English XQuAD (Artetxe et al.), from SQuAD 1.1 (Rajpurkar et al.)",
        licence="CC BY-SA 4.0",
    ),
    "popqa": Source(
        files=(
            File(
                "popqa/popqa.json",
                f"{_GITHUB}/KennyCaty/NeuroPath/"
                "c9ed3ac5428b99a6065074486242ac55711c45ed/data/popqa.json",
                "9df2c74e9201ab10564b62266cb836eb398d920754dc561f5e70d5166bd2fa03",
            ),
        ),
        read=_read_popqa,
        credit="PopQA (Mallen et al.), with Wikipedia paragraphs from the NeuroPath repository",
        licence="MIT; Wikipedia text is CC BY-SA",
    ),
    "sciq": Source(
        files=(
            File(
                "sciq/test.csv",
                f"{_SCIQ}/test.csv",
                "64a460e1e57223ee5f27feebf5166c465f1ae6c41ff795f25a6207405bcd67b0",
            ),
            File(
                "sciq/validation.csv",
                f"{_SCIQ}/validation.csv",
                "e37984acf6113363aad8e5306e04bb5344e6e95eabd543ba6b8f648d9c79a27a",
            ),
        ),
        read=_read_sciq,
        credit="SciQ (Welbl et al.)",
        licence="Unknown; the original SciQ is non-commercial",
        measure_only=True,
    ),
}
