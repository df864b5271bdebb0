"""One audit, from an index to `audit.json` and `audit.html`."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from robust_rag import disk
from robust_rag.audit.candidates import candidates
from robust_rag.audit.corpus import Corpus, Entry
from robust_rag.audit.findings import Finding, found, grouped
from robust_rag.audit.scoring import contradiction_logit, score
from robust_rag.encoders.fingerprint import fingerprint
from robust_rag.errors import InputError
from robust_rag.journal import Journal, digest
from robust_rag.progress import track
from robust_rag.reports.audit_page import audit_html
from robust_rag.retrieval.index import Index
from robust_rag.text import encodable

FINDINGS_FILE = "audit.json"
PAGE_FILE = "audit.html"
WORK_FOLDER = "audit-work"
MAX_PASSAGES = 200_000
MIN_SCORE = 0.45

_PAIRS_FOR_A_PASSAGE = 4
"""The verifier takes most of the time, and this keeps that in step with the corpus's size."""
_LEAST_PAIRS = 1000


def audit(
    index: Index | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    min_score: float = MIN_SCORE,
    verifier: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> list[Finding]:
    """Find the statements in an index that contradict each other, the likeliest first.

    Args:
        index: An `Index`, or the folder that `robust-rag index` wrote.
        out: A folder for `audit.json` and `audit.html`. The work is kept there too, so a later
            audit goes on where this one stopped, and reads only statements that are new.
        min_score: The least score that is worth a finding. Less finds more.
        verifier: A folder that `python -m robust_rag.train verifier` wrote, in place of ours.
        device: "auto", "cpu", "cuda", "mps" and so on.
    """
    if not isinstance(min_score, int | float) or not 0 <= min_score <= 1:
        raise InputError(f"min_score is {min_score!r}; use a number from 0 to 1.")
    index = index if isinstance(index, Index) else Index(index, device=device)
    if len(index) > MAX_PASSAGES:
        raise InputError(
            f"The index has {len(index):,} passages, and the limit is {MAX_PASSAGES:,}."
        )
    with TemporaryDirectory() if out is None else nullcontext(out) as name:
        folder = Path(name).expanduser()
        if folder.resolve().is_relative_to(index.folder.resolve()):
            raise InputError(f"{folder} belongs to the index; give another folder for the audit.")
        with Journal(folder / WORK_FOLDER / "pairs.sqlite") as journal:
            corpus = Corpus(track(index.passages(), "Reading passages", len(index)))
            most = max(_PAIRS_FOR_A_PASSAGE * len(index), _LEAST_PAIRS)
            alike = candidates(corpus, index.embedder, folder / WORK_FOLDER, most)
            pairs = [(corpus.entries[one], corpus.entries[other]) for one, other in alike]
            logits = list(_logits(pairs, journal, verifier, device))
        scores = (score(logit, *pair) for logit, pair in zip(logits, pairs, strict=True))
        findings = grouped(
            found(own, one.to_statement(), other.to_statement())
            for own, (one, other) in zip(scores, pairs, strict=True)
            if own >= min_score
        )
        _write(findings, index, folder)
    return findings


def _logits(
    pairs: Sequence[tuple[Entry, Entry]],
    journal: Journal,
    verifier: str | os.PathLike[str] | None,
    device: str,
) -> Iterator[float]:
    """The verifier loads only if some pair is new."""
    from robust_rag.loading import load_verifiers  # imports torch

    verifiers = cache(partial(load_verifiers, verifier, device, "auto"))
    weights = fingerprint(verifier)
    keyed = {
        digest(weights, one.in_context, other.in_context): (one, other) for one, other in pairs
    }
    waiting = [key for key in keyed if journal.get(key) is None]
    for key in track(waiting, "Comparing statements", len(keyed), len(keyed) - len(waiting)):
        one, other = keyed[key]
        chosen = verifiers()(not (one.is_english and other.is_english))
        journal.put(key, contradiction_logit(chosen, one, other))
    return map(journal.get, keyed)


def _write(findings: Sequence[Finding], index: Index, out: Path) -> None:
    rows = [finding.to_dict() for finding in findings]
    text = json.dumps({"findings": rows}, ensure_ascii=False, indent=1)
    page = audit_html(index.folder.resolve().name, len(index), rows)
    with disk.replacing(out) as folder:
        (folder / FINDINGS_FILE).write_text(encodable(f"{text}\n"), encoding="utf-8")
        (folder / PAGE_FILE).write_text(page, encoding="utf-8")
