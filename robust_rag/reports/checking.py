"""Check every reply of a log, and write the results and the report."""

import json
from pathlib import Path
from typing import Any

from robust_rag import disk
from robust_rag.checker import Checker
from robust_rag.encoders.fingerprint import fingerprint
from robust_rag.errors import InputError
from robust_rag.journal import Journal, digest
from robust_rag.progress import track
from robust_rag.reports.logs import LoggedReply, read_log
from robust_rag.reports.page import report_html
from robust_rag.text import encodable

RESULTS_FILE = "results.jsonl"
REPORT_FILE = "report.html"
JOURNAL_FILE = "journal.sqlite"


def check_log(
    log: Path, out: Path, *, verifier: Path | None = None, device: str = "auto"
) -> list[dict[str, Any]]:
    """Return each row's `Answer.to_dict()`, with its `place` and `id` in the log.

    A row that an earlier run into `out` has checked with the same verifier is not checked again.
    """
    if log.resolve() == (out / RESULTS_FILE).resolve():
        raise InputError(f"The results would replace {log}; give another folder as --out.")
    rows = read_log(log)
    checker = Checker(verifier=verifier, device=device)
    weights = fingerprint(verifier)
    keyed = [(_key(row, weights), row) for row in rows]

    with Journal(out / JOURNAL_FILE) as journal:
        waiting = [(key, row) for key, row in keyed if journal.get(key) is None]
        if waiting:
            checker.load()
        for key, row in track(waiting, "Checking replies", len(rows), len(rows) - len(waiting)):
            if journal.get(key) is None:  # a log may hold the same row twice
                journal.put(key, checker.check(row.conversation, row.passages, row.reply).to_dict())
        results = [{"place": row.place, "id": row.id, **journal.get(key)} for key, row in keyed]

    lines = (json.dumps(result, ensure_ascii=False) + "\n" for result in results)
    with disk.replacing(out) as folder:
        (folder / RESULTS_FILE).write_text(encodable("".join(lines)), encoding="utf-8")
        (folder / REPORT_FILE).write_text(report_html(log.name, results), encoding="utf-8")
    return results


def _key(row: LoggedReply, weights: str) -> str:
    passages = [(own.text, own.source, str(own.date), own.priority) for own in row.passages]
    return digest(weights, row.conversation, passages, row.reply)
