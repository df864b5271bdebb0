"""Upstream files, pinned by commit and checksum."""

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib import resources
from pathlib import Path, PurePosixPath

import pooch

from robust_rag.errors import DataError

_LISTING = (resources.files("robust_rag.data") / "SHA256SUMS").read_text(encoding="utf-8")
_SHA256 = {path: sha256 for sha256, path in map(str.split, _LISTING.splitlines())}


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


def pinned(pattern: str, repository: str, commit: str, folder: str = "") -> tuple[File, ...]:
    """The files in `SHA256SUMS` that match a pattern, and lie in one folder of a GitHub commit."""
    base = PurePosixPath(repository, commit, folder)
    return tuple(
        File(path, f"https://raw.githubusercontent.com/{base / PurePosixPath(path).name}", sha256)
        for path, sha256 in _SHA256.items()
        if fnmatchcase(path, pattern)
    )
