"""A whole file as bytes or as text."""

import math
import re
from typing import BinaryIO

import charset_normalizer

from robust_rag.errors import DocumentError

SIZE_LIMIT = 64 * 2**20
"""The most text that is held in memory as one document."""


def whole(file: BinaryIO) -> bytes:
    data = file.read(SIZE_LIMIT + 1)
    if len(data) > SIZE_LIMIT:
        raise DocumentError(f"over the limit of {SIZE_LIMIT >> 20} MiB for one document; split it")
    return data


def decode(data: bytes, declared: str | None = None) -> str:
    """Unicode or the declared encoding. A guess at a code page would garble names unnoticed."""
    allowed = [*filter(None, [declared]), "utf_8", "utf_16", "utf_32"]
    match = charset_normalizer.from_bytes(data, cp_isolation=allowed, threshold=math.inf).best()
    text = str(match or "").rstrip("\0\x1a")  # padding, and DOS's end-of-file mark
    if match is None or text.count("\0") > 1 + len(text) // 100:  # binary, or unmarked UTF-16
        raise DocumentError("not Unicode text; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text).lstrip("\ufeff")
