"""The audit: planted changes, two editions of a handbook, and its time beside indexing.

    python benchmarks/audit.py planted OUT [--split validation]
    python benchmarks/audit.py editions OUT
    python benchmarks/audit.py speed OUT [--paragraphs 8700]

`editions` writes its top findings to a file, for someone to label.
"""

import json
import time
from pathlib import Path

import typer
from verifier import show

from robust_rag.audit import Finding, audit
from robust_rag.data import handbook
from robust_rag.data.sources import load
from robust_rag.journal import digest
from robust_rag.retrieval.build import build_index

app = typer.Typer(add_completion=False)


@app.command()
def planted(out: Path, split: str = "test", min_score: float | None = None) -> None:
    """A finding that is no planted change counts as false, though the handbook has real ones."""
    changes = [own for own in handbook.load_changes() if own.split == split]
    folder = handbook.write_pages(out / split / "pages")
    for number, change in enumerate(changes):
        title, _, section = change.heading.partition(" > ")
        text = f"# {title}\n\n## {section or title}\n\n{change.change}\n"
        (folder / f"update-{number}.md").write_text(text, encoding="utf-8")
    build_index(folder, out / split / "index")
    options = {} if min_score is None else {"min_score": min_score}
    findings = audit(out / split / "index", out / "audit", **options)

    def finds(finding: Finding, number: int) -> bool:
        sources = [Path(own.source).as_posix() for own in finding.statements]
        is_planted = any(source.endswith(f"update-{number}.md") for source in sources)
        places = (own for s in finding.statements for own in (s, *s.copies))
        return is_planted and any(changes[number].is_on_page(own.source) for own in places)

    groups = [[finding, *finding.related] for finding in findings]
    numbers = range(len(changes))
    found = [any(finds(own, number) for group in groups for own in group) for number in numbers]
    show("Planted changes found", found)
    for name, reworded in (("edited", False), ("reworded", True)):
        show(f"  {name}", [found[at] for at in numbers if changes[at].reworded == reworded])
    real = [any(finds(own, number) for own in group for number in numbers) for group in groups]
    show("Findings that are planted changes", real)


@app.command()
def editions(out: Path) -> None:
    for year in (2021, 2025):
        handbook.write_pages(out / "pages" / str(year), year)
    build_index(out / "pages", out / "index")
    findings = audit(out / "index", out / "audit")
    rows = (own.to_dict() | {"related": [], "is_a_real_change": None} for own in findings[:50])
    (out / "top.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8"
    )
    print(f"{len(findings)} findings. The top 50 are in {out / 'top.jsonl'}.")


@app.command()
def speed(out: Path, paragraphs: int = 8700) -> None:
    """On Wikipedia paragraphs, at a tenth of the size and then at the whole. OUT must be new.

    The default number of paragraphs makes just over 10,000 passages.
    """
    records = (record for name in ("popqa", "nq", "hotpotqa", "musique") for record in load(name))
    texts = sorted({t for own in records for t in (own.context, *own.retrieved)}, key=digest)
    if len(texts) < paragraphs:
        raise SystemExit(f"There are only {len(texts):,} paragraphs.")
    out.mkdir(parents=True)
    seconds = []
    for size in (paragraphs // 10, paragraphs):
        lines = (
            json.dumps(dict(zip(("title", "text"), t.split("\n", 1), strict=True)))
            for t in texts[:size]
        )
        (corpus := out / f"{size}.jsonl").write_text("\n".join(lines), encoding="utf-8")
        started = time.monotonic()
        done = build_index(corpus, out / f"index-{size}")
        indexed = time.monotonic()
        audit(out / f"index-{size}")
        seconds.append(time.monotonic() - indexed)
        ratio = seconds[-1] / (indexed - started)
        print(f"{done.passages:,} passages: {seconds[-1]:.0f} s, {ratio:.1f} times their indexing")
    print(f"Ten times the corpus takes {seconds[1] / seconds[0]:.1f} times as long.")


if __name__ == "__main__":
    app()
