"""Measure retrieval against its targets. Each command exits with 1 if its target is missed.

Times are CPU times, so set OMP_NUM_THREADS=1.

python benchmarks/retrieval.py handbook [--split test]
python benchmarks/retrieval.py nq
python benchmarks/retrieval.py identifiers
python benchmarks/retrieval.py hybrid [--size 1000000] [--baseline DIR]   (Linux only)
python benchmarks/retrieval.py throughput [--megabytes 1] [--dump FILE]
python benchmarks/retrieval.py search [--size 1000000]
python benchmarks/retrieval.py memory [--megabytes 20] [--dump FILE]      (Linux only)
"""

import bz2
import json
import multiprocessing
import os
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from itertools import cycle, product
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Annotated, Any, Literal
from xml.etree.ElementTree import iterparse
from xml.sax.saxutils import escape

import faiss
import numpy as np
from numpy.typing import NDArray
from retrieval_searcher import peak_megabytes
from scipy.stats import binomtest, bootstrap
from typer import Exit, Option

from robust_rag.commands import make_app, run_app
from robust_rag.data.handbook import load_questions, write_pages
from robust_rag.data.sources import load
from robust_rag.retrieval import vectors
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.dense import Encoder, Vectors
from robust_rag.retrieval.folder import CONFIG, PASSAGES, VECTORS, data_folder, read_config
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER, Hit
from robust_rag.retrieval.index import Index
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
def handbook(
    split: Literal["validation", "test"] = "validation", embedder: str = DEFAULT_EMBEDDER
) -> None:
    """Recall@4 on the handbook set's questions that have an answer."""
    questions = [q for q in load_questions() if q.split == split and q.answer]
    with tempfile.TemporaryDirectory() as scratch:
        pages = write_pages(Path(scratch))
        found = search_both_ways(pages, [q.query for q in questions], Encoder(embedder))
    recalls("The page", found, lambda n, hit: questions[n].is_on_page(hit.source or ""))
    both, dense = recalls(
        "The passage",
        found,
        lambda n, hit: questions[n].is_answered_by(hit.titled().text, hit.source or ""),
    )
    conclude(both >= 0.9 and both > dense, f"{both:.3f}; target 0.9 or more, and above dense")


@app.command()
def nq(embedder: str = DEFAULT_EMBEDDER) -> None:
    """Recall@4 of the gold passage, among all of NQ's, for the questions not used in tuning."""
    records = load("nq")
    sources = {context: str(n) for n, context in enumerate(record.context for record in records)}
    asked = [record for record in records if record.split != "train"]
    with tempfile.TemporaryDirectory() as scratch:
        with Path(scratch, "nq.jsonl").open("w", encoding="utf-8") as out:
            for context, source in sources.items():
                title, _, text = context.partition("\n")
                print(json.dumps({"title": title, "text": text, "source": source}), file=out)
        found = search_both_ways(Path(scratch), [r.question for r in asked], Encoder(embedder))
    both, dense = recalls("NQ", found, lambda n, hit: hit.source == sources[asked[n].context])
    conclude(both >= dense, f"{both:.3f}; target {dense:.3f}, as dense, or more")


@app.command()
def identifiers(embedder: str = DEFAULT_EMBEDDER) -> None:
    """Recall@4 of 200 identifiers in one file, for each kind of identifier and of file."""
    rng, encoder, shares = random.Random(0), Encoder(embedder), []
    kinds = {
        "KT-4471": [f"KT-{n}" for n in rng.sample(range(4000, 5000), 200)],
        "80012345": [str(n) for n in rng.sample(range(80_000_000, 80_100_000), 200)],
        "PO-2025-03-017": [f"PO-2025-{1 + n // 20:02}-{n % 20:03}" for n in range(200)],
    }
    forms = {
        "orders.csv": ("Order,Days,Depot\n", "{},{},North\n"),
        "orders.txt": ("", "Order {} ships in {} days from the northern depot, by road.\n\n"),
        "orders.md": ("# Orders\n", "## {}\nIt ships in {} days from the northern depot.\n"),
    }
    for (kind, names), (file, (top, row)) in product(kinds.items(), forms.items()):
        text = top + "".join(row.format(name, rng.randint(2, 30)) for name in names)
        questions = [f"How many days does order {name} take to ship?" for name in names]
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, file).write_text(text, encoding="utf-8")
            found = search_both_ways(Path(scratch), questions, encoder)
        shares.append(recalls(f"{kind} in {file}", found, partial(holds_name, names))[0])
    conclude(min(shares) >= 0.98, f"the lowest is {min(shares):.3f}; target 0.98 or more")


@app.command()
def hybrid(
    size: Annotated[int, Option(help="The number of passages.", min=10)] = 1_000_000,
    queries: Annotated[int, Option(min=2)] = 200,
    baseline: Annotated[
        Path | None, Option(help="The source of an earlier release, to run the dense side.")
    ] = None,
    keep: Annotated[Path | None, Option(help="A folder to keep the index in, for reruns.")] = None,
) -> None:
    """The time and memory of hybrid search against dense search alone, on a compressed index.

    Passages are random sentences of NQ with synthetic vectors, and the questions are NQ's.
    Each side is a process, and they take turns question by question.
    """
    questions = [record.question for record in load("nq")[:queries]]
    query_vectors = np.concatenate(list(synthetic(queries, seed=2))).tolist()
    ratios = []
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = keep or Path(scratch, "index")
        if not (folder / CONFIG).exists():
            source = write_sentences(Path(scratch), size)
            build_index(source, folder, embedder=RandomEmbedder(), exact_limit=0)
        print(f"{len(Index(folder))} passages, {queries} queries")
        dense_folder = as_format_1(folder, Path(scratch, "dense"))
        sides = [searcher(dense_folder, baseline), searcher(folder, None)]
        for side in sides:
            stack.enter_context(side)
        for with_model in (False, True):
            requests = [[*pair, with_model] for pair in zip(questions, query_vectors, strict=True)]
            take_turns(sides, requests)  # brings the mapped files into memory
            print("With the question's embedding:" if with_model else "The search alone:")
            ratios += compare(*take_turns(sides, requests))
    conclude(max(ratios) <= 2, f"the highest ratio is {max(ratios):.2f}; target 2 or less")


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
    whole, bare = [], []  # CPU and clock seconds in each round
    with tempfile.TemporaryDirectory() as scratch:
        source = write_dump(Path(scratch), megabytes, dump)
        for number in range(rounds):
            out = Path(scratch, str(number))
            whole.append(cpu_and_clock(partial(build_index, source, out, embedder=encoder)))
            lines = next(out.rglob(PASSAGES)).read_bytes().splitlines()
            texts = [from_line(line).embedded for line in lines]
            bare.append(cpu_and_clock(partial(encoder, texts)))
    indexing, encoding = len(texts) / np.array(whole), len(texts) / np.array(bare)  # (rounds, 2)
    for column, name in enumerate(("CPU time", "the clock")):
        print(
            f"{len(texts)} passages by {name}: indexing {np.median(indexing[:, column]):.1f}/s, "
            f"bare encoder {np.median(encoding[:, column]):.1f}/s; ratio in each round:",
            *(f"{ratio:.3f}" for ratio in (indexing / encoding)[:, column]),
        )
    ratio = np.median(indexing[:, 0]) / np.median(encoding[:, 0])
    conclude(ratio >= 0.9, f"ratio {ratio:.3f}; target 0.9 or more")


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
    """The passages, and the process's peak in MB."""
    report = build_index(source, out, embedder=RandomEmbedder())
    return report.passages, peak_megabytes()


def write_sentences(folder: Path, size: int) -> Path:
    """A JSON Lines file of that many passages, each of four random sentences of NQ."""
    texts = (record.context.partition("\n")[2] for record in load("nq"))
    sentences = [s for text in texts for s in text.split(". ") if len(s) < 190]
    path, rng = folder / "passages.jsonl", random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for _ in range(size):
            print(json.dumps({"text": ". ".join(rng.choices(sentences, k=4))}), file=file)
    return path


def as_format_1(folder: Path, view: Path) -> Path:
    """The same vectors and passages, as an index that any release searches by cosine alone."""
    config = read_config(folder)
    view.mkdir()
    data_folder(view, config).symlink_to(data_folder(folder, config).absolute())
    (view / CONFIG).write_text(config.model_copy(update={"format_version": 1}).model_dump_json())
    return view


def searcher(folder: Path, source: Path | None) -> Popen[str]:
    """A process that searches with the package in `source`, or else with this one."""
    command = [sys.executable, Path(__file__).with_name("retrieval_searcher.py"), folder]
    environment = os.environ | {"PYTHONPATH": str(source or Path(__file__).parents[1])}
    return Popen(command, stdin=PIPE, stdout=PIPE, env=environment, text=True)


def take_turns(sides: list[Popen[str]], requests: list[list[Any]]) -> NDArray[np.float64]:
    """CPU seconds, clock seconds and peak MB, as (sides, requests, 3). Each goes first in turn."""
    costs = np.empty((len(sides), len(requests), 3))
    for number, request in enumerate(requests):
        for position in np.roll(range(len(sides)), number):
            side = sides[position]
            assert side.stdin and side.stdout
            print(json.dumps(request), file=side.stdin, flush=True)
            costs[position, number] = json.loads(side.stdout.readline())
    return costs


def compare(dense: NDArray[np.float64], both: NDArray[np.float64]) -> list[float]:
    """Print the costs that `take_turns` gives. Returns the ratios of CPU time and of memory."""
    for column, name in enumerate(("CPU time", "clock")):
        before, after = dense[:, column], both[:, column]
        low, high = bootstrap(
            (before, after), lambda a, b: b.mean() / a.mean(), paired=True, random_state=0
        ).confidence_interval
        print(
            f"  {name}: dense {before.mean() * 1e3:.2f} ms, hybrid {after.mean() * 1e3:.2f} ms, "
            f"ratio {after.mean() / before.mean():.2f} ({low:.2f}, {high:.2f})"
        )
    peaks = dense[-1, 2], both[-1, 2]
    larger = peaks[1] / peaks[0]
    print(f"  peak memory: dense {peaks[0]:.0f} MB, hybrid {peaks[1]:.0f} MB, ratio {larger:.2f}")
    return [both[:, 0].mean() / dense[:, 0].mean(), larger]


def search_both_ways(docs: Path, questions: list[str], encoder: Encoder) -> list[list[list[Hit]]]:
    """Each question's hits from hybrid search, and then from dense search of the same index."""
    with tempfile.TemporaryDirectory() as out:
        build_index(docs, out, embedder=encoder)
        indexes = (Index(out, embedder=encoder, hybrid=is_hybrid) for is_hybrid in (True, False))
        return [index.search_batch(questions, 4) for index in indexes]


def recalls(
    label: str, found: list[list[list[Hit]]], is_right: Callable[[int, Hit], bool]
) -> tuple[float, float]:
    """Print and return hybrid and dense recall. Intervals are Wilson's, at 95%."""
    both, dense = (
        np.array([any(is_right(n, hit) for hit in hits) for n, hits in enumerate(way)])
        for way in found
    )
    print(
        f"{label}: hybrid {share(both)}, dense {share(dense)}; "
        f"hybrid alone finds {sum(both & ~dense)}, dense alone {sum(dense & ~both)}"
    )
    return both.mean(), dense.mean()


def share(right: NDArray[np.bool_]) -> str:
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    return f"{right.sum()}/{len(right)} = {right.mean():.3f} ({low:.3f}, {high:.3f})"


def holds_name(names: list[str], number: int, hit: Hit) -> bool:
    return names[number] in hit.titled().text


@cache
def topic_vectors() -> Vectors:
    return np.random.default_rng(0).standard_normal((TOPICS, WIDTH), np.float32)


def synthetic(count: int, seed: int) -> Iterator[Vectors]:
    """Unit vectors, half of whose variance is their topic's; it falls as 1 / (i + 10) along axis i.

    Recall depends on such structure. No index of this kind does well on uniform noise.
    """
    spread = (np.arange(WIDTH, dtype=np.float32) + 10) ** -0.5
    topics = topic_vectors()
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
    """CPU time, which other work on the machine disturbs less than it does the clock."""
    start = time.process_time()
    work()
    return time.process_time() - start


def cpu_and_clock(work: Callable[[], Any]) -> tuple[float, float]:
    start = time.perf_counter()
    cpu = seconds(work)
    return cpu, time.perf_counter() - start


def conclude(met: bool, figures: str) -> None:
    print(f"{'Met' if met else 'Missed'}: {figures}")
    raise Exit(0 if met else 1)


if __name__ == "__main__":
    run_app(app)
