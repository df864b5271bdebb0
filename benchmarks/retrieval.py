"""Measure retrieval against its targets. Each command exits with 1 if its target is missed.

python benchmarks/retrieval.py throughput [--megabytes 1] [--dump FILE]
python benchmarks/retrieval.py search [--size 1000000]
python benchmarks/retrieval.py memory [--megabytes 20] [--dump FILE]      (Linux only)
"""

import bz2
import multiprocessing
import random
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Annotated, Any
from xml.etree.ElementTree import iterparse
from xml.sax.saxutils import escape

import faiss
import numpy as np
from typer import Exit, Option

from robust_rag.commands import make_app, run_app
from robust_rag.retrieval import vectors
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.dense import Encoder, Vectors
from robust_rag.retrieval.folder import PASSAGES, VECTORS
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER
from robust_rag.retrieval.passages import from_line

WIDTH = 384  # the default embedding model's
TOPICS = 1000
SLACK = 1.1  # for the allocator, in the memory target
WORDS = re.findall(
    r"\w+",
    "the of and in a to was is for as by with river city war music school population century "
    "government species album league northern built known first later university",
)

Dump = Annotated[Path | None, Option(help="A .bz2 dump whose pages to use, and not made-up ones.")]
Megabytes = Annotated[float, Option(help="The wikitext in the (smaller) dump.", min=0.001)]

app = make_app("Measure indexing and search.")


@app.command()
def throughput(
    megabytes: Megabytes = 1,
    dump: Dump = None,
    embedder: str = DEFAULT_EMBEDDER,
    rounds: Annotated[int, Option(min=1)] = 3,
) -> None:
    """From a bz2 dump to a finished index, against embedding the same passages and nothing else."""
    encoder = Encoder(embedder)
    encoder([" ".join(WORDS * 5)] * 8)  # warms up
    whole, bare = [], []
    with tempfile.TemporaryDirectory() as scratch:
        source = write_dump(Path(scratch), megabytes, dump)
        for number in range(rounds):
            out = Path(scratch, str(number))
            whole.append(seconds(partial(build_index, source, out, embedder=encoder)))
            lines = next(out.rglob(PASSAGES)).read_bytes().splitlines()
            bare.append(seconds(partial(encoder, [from_line(line).embedded for line in lines])))
    indexing, encoding = (len(lines) / statistics.median(times) for times in (whole, bare))
    print(f"{len(lines)} passages: indexing {indexing:.1f}/s, bare encoder {encoding:.1f}/s")
    conclude(indexing >= 0.9 * encoding, f"ratio {indexing / encoding:.3f}; target 0.9 or more")


@app.command()
def search(
    size: Annotated[int, Option(help="The number of vectors.", min=10)] = 1_000_000,
    queries: Annotated[int, Option(min=1)] = 100,
    probes: Annotated[int | None, Option(help="Lists to search, if not the default.")] = None,
) -> None:
    """The compressed index against exact search, one query at a time, as `ask` searches."""
    corpus = partial(synthetic, size, seed=1)
    questions = np.concatenate(list(synthetic(queries, seed=2)))
    found, each = {}, {}
    for kind, limit in (("exact", size), ("compressed", 0)):
        start = time.perf_counter()
        index = vectors.extend(vectors.empty(WIDTH), corpus, size, limit)
        built = time.perf_counter() - start
        find = partial(vectors.search, index, k=10, probes=probes)
        found[kind] = find(questions)[1]
        each[kind] = statistics.median(seconds(partial(find, q[None])) for q in questions)
        batched = seconds(partial(find, questions)) / queries
        print(
            f"{size} vectors, {kind}: built in {built:.1f} s, {each[kind] * 1e3:.2f} ms a query, "
            f"{batched * 1e3:.2f} ms in a batch of {queries}"
        )
    recall = float(np.mean([np.isin(*pair) for pair in zip(*found.values(), strict=True)]))
    ratio = each["compressed"] / each["exact"]
    conclude(
        ratio < 0.1 and recall >= 0.9,
        f"time ratio {ratio:.3f}, recall@10 {recall:.3f}; targets under 0.1, and 0.9 or more",
    )


@app.command()
def memory(megabytes: Megabytes = 20, dump: Dump = None) -> None:
    """Peak memory for a dump and for one ten times its size, with random vectors for a model."""
    beyond = []
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            source = write_dump(Path(scratch), scale * megabytes, dump)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                passages, peak = pool.submit(index_alone, source, Path(scratch, "index")).result()
            index = next(Path(scratch).rglob(VECTORS)).stat().st_size / 1e6
        print(
            f"{scale * megabytes:g} MB of wikitext, {passages} passages: "
            f"peak {peak:.0f} MB, FAISS index {index:.0f} MB, beyond it {peak - index:.0f} MB"
        )
        beyond.append(peak - index)
    ratio = beyond[1] / beyond[0]
    conclude(ratio <= SLACK, f"ratio beyond the index {ratio:.2f}; target {SLACK} or less")


class RandomEmbedder:
    """Costs nothing, and leaves no model in memory to hide growth behind."""

    name = "random"

    def documents(self, texts: Sequence[str]) -> Vectors:
        return np.concatenate(list(synthetic(len(texts), seed=sum(map(len, texts)))))

    queries = documents

    def fits(self, texts: Sequence[str]) -> list[bool]:
        return [True] * len(texts)


def index_alone(source: Path, out: Path) -> tuple[int, float]:
    """The passages, and the process's peak in MB. `getrusage` would count its parent's too."""
    report = build_index(source, out, embedder=RandomEmbedder())
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return report.passages, int(kib) * 1024 / 1e6


def synthetic(count: int, seed: int) -> Iterator[Vectors]:
    """Unit vectors, half of whose variance is their topic's; it falls as 1 / (i + 10) along axis i.

    Recall depends on such structure. No index of this kind does well on uniform noise.
    """
    spread = (np.arange(WIDTH, dtype=np.float32) + 10) ** -0.5
    topics = np.random.default_rng(0).standard_normal((TOPICS, WIDTH), np.float32)
    rng = np.random.default_rng(seed)
    for start in range(0, count, 4096):
        rows = min(4096, count - start)
        own = rng.standard_normal((rows, WIDTH), np.float32)
        batch = (topics[rng.integers(TOPICS, size=rows)] + own) * spread
        faiss.normalize_L2(batch)
        yield batch


def write_dump(folder: Path, megabytes: float, source: Path | None) -> Path:
    """A dump with that much wikitext. A source's pages repeat if there are too few."""
    path, left = folder / "dump.xml.bz2", int(megabytes * 1e6)
    with bz2.open(path, "wt", encoding="utf-8") as out:
        out.write("<mediawiki>")
        for number, text in enumerate(cycle(real_pages(source)) if source else made_up_pages()):
            revision = f"<revision><text>{escape(text[:left])}</text></revision>"
            out.write(f"<page><title>Page {number}</title><ns>0</ns>{revision}</page>")
            if (left := left - len(text)) <= 0:
                break
        out.write("</mediawiki>")
    return path


def real_pages(source: Path) -> Iterator[str]:
    with bz2.open(source) as xml:
        for _, element in iterparse(xml):
            if element.tag.rpartition("}")[2] == "text" and element.text:
                yield element.text
            element.clear()


def made_up_pages() -> Iterator[str]:
    rng = random.Random(0)

    def words(count: int) -> str:
        return " ".join(rng.choices(WORDS, k=count))

    def sentence() -> str:
        note = f"<ref>{{{{cite book|title={words(5)}|year=1999}}}}</ref>" * rng.randint(0, 1)
        return f"The {words(8)} [[{words(2)}|{words(2)}]] {words(8)}.{note} "

    while True:
        paragraphs = ("".join(sentence() for _ in range(rng.randint(2, 9))) for _ in range(12))
        yield "".join(f"== {words(2)} ==\n{paragraph}\n\n" for paragraph in paragraphs)


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def conclude(met: bool, figures: str) -> None:
    print(f"{'Met' if met else 'Missed'}: {figures}")
    raise Exit(0 if met else 1)


if __name__ == "__main__":
    run_app(app)
