import json
import os
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from retrieval_fakes import FRANCE, QUESTION, Words, write

from robust_rag.errors import InputError, ModelError, SearchIndexError
from robust_rag.retrieval import dense, embedding, folder, vectors
from robust_rag.retrieval import index as index_module
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.index import Index

BEES = "Bees dance."


@pytest.fixture(autouse=True)
def docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return write(Path("docs"), {"france.txt": FRANCE, "nature/bees.md": BEES})


def build(paths="docs", out="index", **options):
    return build_index(paths, out, **{"embedder": Words(), **options})


def texts(out="index"):
    return sorted(hit.text for hit in Index(out, embedder=Words()).search("anything", 10**9))


def test_hits_come_best_first_with_title_and_source():
    assert build().added == 2
    index = Index("index", embedder=Words())
    best, other = index.search(QUESTION, k=50)
    assert (best.text, best.title, best.source) == (FRANCE, "france", "docs/france.txt")
    assert 1 >= best.score > other.score and index.exact
    assert index.search_batch([BEES, QUESTION], 1)[1][0].text == FRANCE


@pytest.mark.parametrize(("question", "k"), [(" ", 1), (None, 1), ("a", 0), ("a", -1), ("a", 1.5)])
def test_a_bad_search_is_refused(question, k):
    build()
    with pytest.raises(InputError):
        Index("index").search(question, k)


def test_the_same_files_again_change_nothing_and_load_no_model(docs):
    build()
    before = Path("index", folder.CONFIG).read_bytes()
    report = build_index([docs.absolute(), "docs/nature/../france.txt"], "index")
    assert (report.added, report.unchanged, report.passages) == (0, 2, 2)
    assert Path("index", folder.CONFIG).read_bytes() == before


def test_a_changed_file_is_replaced_and_its_old_text_leaves_the_disk(docs):
    build()
    write(docs, {"france.txt": "Paris."})
    report = build(embedder=(words := Words()))
    assert (report.updated, report.unchanged, texts()) == (1, 1, [BEES, "Paris."])
    assert not any(BEES in text for text in words.seen)
    assert not any(b"Marseille" in p.read_bytes() for p in Path("index").rglob("*") if p.is_file())


def test_files_of_one_name_in_two_folders_are_both_kept(monkeypatch):
    build()
    monkeypatch.chdir(write(Path("other"), {"docs/france.txt": "Lyon."}))
    build(out="../index")
    assert texts("../index") == [BEES, "Lyon.", FRANCE]


def test_a_renamed_file_or_a_moved_index_makes_no_duplicates(docs):
    build()
    (docs / "france.txt").rename(docs / "capital.txt")
    build()
    assert Index("index", embedder=Words()).search(QUESTION)[0].source == "docs/capital.txt"
    Path("deep").mkdir()
    build(out=Path("index").rename("deep/index"))
    assert texts("deep/index") == [BEES, FRANCE]


def test_files_that_move_and_leave_a_link_behind_are_replaced(docs):
    build()
    docs.symlink_to(docs.rename("elsewhere"))
    build(write(docs, {"france.txt": "Paris."}))
    assert texts() == [BEES, "Paris."]


def test_unreadable_files_are_named_and_leave_no_part_of_themselves(docs, caplog):
    bad = {
        "a.jsonl": '{"text": "Half."}\n{',
        "b\x1b.pdf": "no",
        "c.txt": " ",
        "d.jsonl": "[" * 10**5,
    }
    report = build([write(docs, bad), write(Path(), {"e.png": "x"}) / "e.png"])
    assert set(report.skipped) == {*(f"docs/{name}" for name in bad), "e.png"}
    assert texts() == [BEES, FRANCE]
    assert "Skipped docs/a.jsonl: line 2" in caplog.text and "docs/b\\x1b.pdf" in caplog.text


def test_hidden_files_links_pipes_and_indexes_are_not_read_unless_named(docs):
    build(out="docs/other-index")
    write(Path(), {"docs/.env.txt": "A.", "docs/.git/b.txt": "B.", "private/c.txt": "C."})
    write(docs, {"d.png": "D."})
    (docs / "link.txt").symlink_to("../private/c.txt")
    (docs / "loop").symlink_to("..")
    os.mkfifo(docs / "pipe.txt")
    for _ in range(2):
        report = build(out="docs/index")
        left_out = {".env.txt", ".git", "link.txt", "loop", "other-index", "pipe.txt", "d.png"}
        assert set(report.skipped) == {f"docs/{name}" for name in left_out}
        assert texts("docs/index") == [BEES, FRANCE]
    build(["docs/.git", "docs/link.txt"], "docs/index")
    build(out="docs/index")
    assert texts("docs/index") == ["B.", BEES, "C.", FRANCE]


@pytest.mark.parametrize("order", [1, -1])
def test_what_is_named_beside_its_folder_is_not_reported_as_passed_over(docs, caplog, order):
    write(Path(), {"docs/.a.txt": "A.", "b.txt": "B.", "more/c.txt": "C."})
    (docs / "b.txt").symlink_to("../b.txt")
    (docs / "more").symlink_to("../more")
    report = build(["docs", "docs/.a.txt", "docs/b.txt", "docs/more"][::order])
    assert (report.added, report.skipped) == (5, {}) and "Left out" not in caplog.text


def test_a_file_name_that_is_not_unicode_is_indexed_once(docs):
    write(docs, {os.fsdecode(b"caf\xe9.txt"): "Coffee."})
    assert (build().added, build().unchanged) == (3, 3)


def test_a_new_index_is_private_to_its_owner():
    build()
    assert stat.S_IMODE(Path("index").stat().st_mode) == 0o700


@pytest.mark.parametrize("out", ["docs", "docs/france.txt"])
def test_other_files_are_never_written_over(docs, out):
    with pytest.raises(SearchIndexError, match="neither an index nor an empty folder"):
        build(out=out)
    assert sorted(path.name for path in docs.iterdir()) == ["france.txt", "nature"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [("", "not exist"), ("dcos", "not exist"), ("images", "no file to"), ("blank", "None of")],
)
def test_nothing_to_index_is_an_error(path, cause):
    write(Path(), {"images/a.png": "x", "blank/a.txt": ""})
    with pytest.raises(InputError, match=cause):
        build(path)
    with pytest.raises(SearchIndexError, match="robust-rag index"):
        Index("index")


@pytest.mark.parametrize(("name", "cause"), [("other", "not 'other'"), ("words", "has changed")])
def test_another_embedding_model_is_refused(name, cause):
    build()
    with pytest.raises(SearchIndexError, match=cause):
        Index("index", embedder=Words(name, shift=1)).search(QUESTION)
    with pytest.raises(SearchIndexError, match=cause):
        build(embedder=Words(name, shift=1))
    assert Index("index", embedder=Words("moved")).search(QUESTION)[0].text == FRANCE


def test_vectors_keep_their_order_through_batches_sorted_by_length(tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "BATCH", 150)
    given = [f"w{n} " + "word " * (n % 7) for n in range(320)]
    files = embedding.embed(given, len(given), Words(), tmp_path)
    assert np.array_equal(np.concatenate([*embedding.load(files, 256)]), Words().documents(given))


def test_the_embedder_may_be_a_path_but_not_another_librarys_object(monkeypatch):
    monkeypatch.setattr(dense, "Encoder", Words)
    build(embedder=Path("~/model"))
    assert folder.read_config(Path("index")).embedder.name == str(Path.home() / "model")
    with pytest.raises(InputError, match="embedder is of type object"):
        Index("index", embedder=object()).search(QUESTION)


def test_a_broken_model_is_refused():
    words = Words()
    words.documents = lambda texts: np.full((len(texts), 4), np.nan)
    with pytest.raises(ModelError, match="not finite"):
        build(embedder=words)


def test_a_second_writer_is_refused_while_readers_go_on():
    build()
    with folder.writing(Path("index")), ThreadPoolExecutor() as pool:
        with pytest.raises(SearchIndexError, match="Another process is writing"):
            pool.submit(build).result()
        assert texts() == [BEES, FRANCE]


def test_an_open_index_outlives_an_update(docs):
    build()
    index = Index("index", embedder=Words())
    build(write(docs, {"france.txt": "Paris."}))
    assert index.search(QUESTION)[0].text == FRANCE


def test_opening_survives_an_update_half_way_through(docs, monkeypatch):
    def update_first(*args):
        build(write(docs, {"france.txt": "Paris."}))
        folder.check_sizes(*args)

    build()
    monkeypatch.setattr(index_module, "check_sizes", update_first)
    assert texts() == [BEES, "Paris."]


@pytest.mark.parametrize("first", [True, False], ids=["new", "update"])
@pytest.mark.parametrize("step", range(3))
def test_an_interrupted_commit_leaves_a_whole_index(docs, monkeypatch, first, step):
    def sync(*_):
        if next(steps) == step:
            raise KeyboardInterrupt

    if not first:
        build()
    steps = iter(range(3))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folder, "_sync", sync)
        build(write(docs, {"france.txt": "Paris."}))
    if not first:
        assert texts() == [BEES, "Paris." if step == 2 else FRANCE]
    build()
    assert texts() == [BEES, "Paris."]
    assert len([path for path in Path("index").iterdir() if path.is_dir()]) == 1


def test_an_interrupted_run_does_not_embed_again_what_it_had_done(monkeypatch):
    class Interrupted(Words):
        def documents(self, texts):
            if BEES in texts[0]:
                raise KeyboardInterrupt
            return super().documents(texts)

    monkeypatch.setattr(embedding, "BATCH", 1)
    with pytest.raises(KeyboardInterrupt):
        build(embedder=Interrupted())
    build(embedder=(words := Words()))
    assert texts() == [BEES, FRANCE]
    assert not any(FRANCE in text for text in words.seen)


@pytest.mark.parametrize(
    "name", [folder.CONFIG, folder.VECTORS, folder.PASSAGES, folder.OFFSETS, "meta.json", "*.term"]
)
@pytest.mark.parametrize("harm", ["cut", "zeroed"])
def test_a_damaged_index_is_refused(name, harm):
    build()
    [path] = Path("index").rglob(name)
    content = path.read_bytes()
    path.write_bytes(content[:-9] if harm == "cut" else bytes(len(content)))
    with pytest.raises(SearchIndexError, match="damaged"):
        texts()


def test_a_later_format_is_neither_read_nor_written():
    write(Path("index"), {folder.CONFIG: '{"format_version": 3}'})
    for use in (texts, build):
        with pytest.raises(SearchIndexError, match=r"format 3.*Upgrade"):
            use()


def test_a_folder_written_as_format_1_is_documented_opens_and_grows():
    """This stands for the indexes that users have. It must pass unchanged in every release."""
    rows = [{"title": "", "source": "s", "text": t, "later": 1} for t in (BEES, "Paris, France")]
    lines = [json.dumps(row).encode() + b"\n" for row in rows]
    flat = faiss.IndexFlatIP(256)
    flat.add(Words().documents([row["text"] for row in rows]))
    data = {
        "vectors.faiss": faiss.serialize_index(flat).tobytes(),
        "passages.jsonl": b"".join(lines),
        "offsets.u64": np.cumsum([0, *map(len, lines)]).astype("<u8").tobytes(),
        "files.jsonl": b'{"path": "../old%20notes.jsonl", "sha256": "0", "passages": 2}\n',
    }
    probe = {"probe_text": "Hello", "probe_vector": Words().documents(["Hello"])[0].tolist()}
    config = {"format_version": 1, "generation": 7, "passages": 2, "exact_limit": 9, "later": 1}
    config |= {"sizes": {n: len(c) for n, c in data.items()}, "embedder": {"name": "w", **probe}}
    write(Path("index/robust_rag_data_7"), data)
    write(Path(), {"index/robust_rag_index.json": json.dumps(config), "old notes.jsonl": ""})

    assert Index("index", embedder=Words()).search(QUESTION)[0].text == "Paris, France"
    assert build(prune=True).passages == 4


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 120)), min_size=1, max_size=5),
    st.sampled_from([0, 90, 1000]),
)
def test_after_any_edits_each_passage_is_there_once_with_its_own_vector(edits, limit):
    root = write(
        Path(tempfile.mkdtemp(dir=".")), {"docs/first.jsonl": '{"text": "here from the start"}'}
    )
    current = {"": ["here from the start"]}
    for step, (name, count) in enumerate(edits):
        current[name] = [f"{name}{step} x{n} y{n} z{n}{name}" for n in range(count)]
        rows = "\n".join(json.dumps({"text": text}) for text in current[name])
        write(root, {f"docs/{name}.jsonl": rows})
        build(root / "docs", root / "index", exact_limit=None if step else limit)

        expected = sorted(text for rows in current.values() for text in rows)
        index = Index(root / "index", embedder=Words())
        assert texts(root / "index") == expected
        assert index.exact == (len(expected) <= limit)
        assert [hits[0].text for hits in index.search_batch(expected, 1)] == expected


def clustered(count, seed):
    centres, rng = np.random.default_rng(0).normal(size=(100, 32)), np.random.default_rng(seed)
    points = centres[rng.integers(100, size=count)] + rng.normal(size=(count, 32))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


def test_a_compressed_index_is_smaller_grows_its_lists_and_finds_the_neighbours():
    points, queries = clustered(10_000, 1), clustered(50, 2)
    small = vectors.extend(vectors.empty(32), lambda: [points[:1000]], 1000, 0)
    index = vectors.extend(small, lambda: np.split(points[1000:], 9), 9000, 0)
    assert index.nlist > 2 * small.nlist
    assert len(faiss.serialize_index(index)) < 0.4 * points.nbytes
    truth = np.argsort(-queries @ points.T)[:, :10]
    found = vectors.search(index, queries, 10)[1]
    assert np.mean([np.isin(t, f) for t, f in zip(truth, found, strict=True)]) > 0.9
    # One list holds far fewer than 2,000, and FAISS would pad with -1.
    [ids] = vectors.search(index, queries[:1], 2000, probes=1)[1]
    assert len(set(ids)) == 2000 and ids.min() >= 0
