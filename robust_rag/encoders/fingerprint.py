"""What tells one verifier from another, for results that are kept on disk."""

import hashlib
import os
from importlib.metadata import version
from pathlib import Path

from robust_rag.check.entailment import VERIFIER_FILES
from robust_rag.journal import digest

BUNDLED = Path(__file__).parent / "bundled"


def fingerprint(verifier: str | os.PathLike[str] | None) -> str:
    """It changes with the verifier's files, and with this package's version. None is ours."""
    folders = [Path(verifier).expanduser()] if verifier else sorted(BUNDLED.glob("*"))
    files = [folder / name for folder in folders for name in VERIFIER_FILES]
    hashes = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()]
    return digest(version("robust-rag"), verifier is None, hashes)
