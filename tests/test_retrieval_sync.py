"""The index holds what the folder holds, and loses nothing that was not named."""

import errno
import json
import os
import random
import shutil
from pathlib import Path

import pytest
from retrieval_fakes import Words, write

from robust_rag.errors import InputError
from robust_rag.retrieval import folder
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.index import Index


@pytest.fixture(autouse=True)
def docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    write(Path(), {"share/x.txt": "X.", "share/y.txt": "Y."})
    return write(Path("docs"), {"a.txt": "A.", "sub/b.txt": "B."})


def build(paths="docs", out="index", **options):
    return build_index(paths, out, **{"embedder": Words(), **options})


def hits(out="index"):
    return Index(out, embedder=Words()).search("anything", 10**9)


def texts(out="index"):
    return "".join(sorted(hit.text[0] for hit in hits(out)))


def move(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    return Path(source).rename(target)


def test_deleted_unreadable_and_emptied_files_lose_their_passages_and_are_reported(docs):
    build(write(docs, {"c.txt": "C.", "d.txt": "D."}))
    shutil.rmtree(docs / "sub")
    report = build(write(docs, {"c.txt": b"caf\xe9", "d.txt": ""}))
    assert (texts(), report.removed) == ("A", 3)
    assert report.removals == {
        "docs/sub/b.txt": "no longer in its folder",
        "docs/c.txt": "not Unicode text; save it as UTF-8",
        "docs/d.txt": "holds no text",
    }
    assert report.skipped.keys() == {"docs/c.txt", "docs/d.txt"}


@pytest.mark.parametrize("prune", [False, True])
@pytest.mark.parametrize("state", ["a file deleted", "missing", "empty", "empty and named"])
def test_a_folder_that_is_not_named_or_not_there_keeps_its_passages(state, prune, caplog):
    build(["docs", "share"])
    Path("share/x.txt").unlink()
    if state != "a file deleted":
        shutil.rmtree("share")
    if state.startswith("empty"):
        write(Path("share"), {".DS_Store": ""})
    report = build(["docs", "share"] if "named" in state else "docs", prune=prune)
    assert (report.removed, texts()) == (0, "ABXY") and "--remove" in caplog.text


def test_a_share_that_was_mounted_inside_a_named_folder_keeps_its_passages(monkeypatch):
    move("share", "docs/share")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: Path(path).name == "share")
        build()
    move("docs/share", "offline")
    Path("docs/share").mkdir()
    assert (build().removed, texts()) == (0, "ABXY")
    build(write(Path("docs"), {"share/x.txt": "X."}))
    assert texts() == "ABX"


@pytest.mark.parametrize(
    ("first", "then"), [("docs/sub", "docs"), ("docs", ["docs", "docs/sub"])], ids=["before", "now"]
)
def test_an_empty_sub_folder_that_is_named_by_itself_keeps_its_passages(docs, first, then):
    build(first)
    (docs / "sub/b.txt").unlink()
    assert (build(then).removed, texts()) == (0, "AB")


def test_a_sub_folder_that_was_emptied_loses_its_passages(docs):
    build()
    (docs / "sub/b.txt").unlink()
    assert (build().removed, texts()) == (1, "A")


def test_a_folder_that_cannot_be_listed_keeps_its_passages(docs, monkeypatch, caplog):
    def iterdir(path, listing=Path.iterdir):
        if path.name == "sub":
            raise OSError(errno.EIO, "Input/output error")
        return listing(path)

    build(write(docs, {"c.txt": "C."}))
    (docs / "c.txt").unlink()
    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert (build().skipped, texts()) == ({"docs/sub": "Input/output error"}, "AB")
    assert f"missing from {docs.resolve() / 'sub'}: 1" in caplog.text


@pytest.mark.parametrize("state", ["missing", "empty", "online"])
def test_a_folder_keeps_all_its_passages_when_most_of_its_files_turn_up_elsewhere(docs, state):
    build(write(Path("share"), {"z.txt": "Z."}))
    move("share/x.txt", docs / "x.txt")
    move("share/y.txt", docs / "y.txt")
    if state != "online":
        move("share", "offline")
    if state == "empty":
        Path("share").mkdir()
    assert (build().removed, texts()) == (0, "ABXXYYZ")


def test_scattered_copies_of_its_files_do_not_make_a_missing_folder_a_renamed_one(docs):
    build("share")
    shutil.rmtree("share")
    build(write(docs, {"x.txt": "X.", "sub/y.txt": "Y."}))
    assert texts() == "ABXXYY"


def test_a_renamed_folder_or_file_takes_its_passages_along(docs):
    build([docs, "share/x.txt"])
    build([move(docs, "manuals"), move("share/x.txt", "z.txt")])
    assert sorted(hit.source for hit in hits()) == ["manuals/a.txt", "manuals/sub/b.txt", "z.txt"]


def test_a_folder_that_was_renamed_and_changed_is_kept_until_it_is_removed_by_name(docs, caplog):
    build(write(docs, {"c.txt": "C."}))
    build(write(move(docs, "manuals"), {"c.txt": "D."}))
    assert texts() == "AABBCD" and f"missing from {docs.resolve()}: 3" in caplog.text
    build("manuals", remove=docs)
    assert texts() == "ABD"


@pytest.mark.parametrize("is_offline", [False, True])
@pytest.mark.parametrize("shared", [{}, {"a.txt": "N."}, {"a.txt": "A."}])
def test_a_moved_index_does_not_take_a_namesake_for_its_folder(docs, shared, is_offline, caplog):
    build()
    if is_offline:
        move(docs, "offline")
    namesake = write(Path("other/docs"), {"m.txt": "M.", **shared})
    report = build(namesake, move("index", "other/index"))
    assert (report.added, report.updated, report.removed) == (1 + len(shared), 0, 0)
    assert f"differs too much from {docs.resolve()}" in caplog.text


def test_an_index_that_moves_into_a_named_folder_keeps_an_offline_share():
    build("share")
    move("share", "offline")
    out = move("index", "docs/index")
    assert (build(out=out).removed, texts(out)) == (0, "ABXY")


def test_a_new_folder_at_the_old_place_is_not_the_one_that_moved_with_the_index(docs):
    build()
    move(docs, "archive/docs")
    out = move("index", "archive/index")
    build(write(docs, {"a.txt": "N."}), out)
    assert texts(out) == "ABN"


def test_a_project_that_moves_whole_follows_its_files_though_all_have_changed():
    build(write(Path("old/docs"), {"a.txt": "A."}), "old/index")
    move("old", "new")
    build(write(Path("new/docs"), {"a.txt": "B."}), "new/index")
    assert texts("new/index") == "B"


def test_a_named_link_that_is_pointed_elsewhere_serves_only_its_new_folder():
    Path("current").symlink_to("docs")
    build("current")
    Path("current").unlink()
    Path("current").symlink_to("share")
    assert (build("current").removed, texts()) == (2, "XY")


def test_passages_are_removed_by_name_down_to_an_empty_index():
    build(["docs", "share"])
    shutil.rmtree("share")
    assert (build([], remove="share").removed, texts()) == (2, "AB")
    assert build(remove="docs/sub").skipped == {"docs/sub/b.txt": "named for removal"}
    assert (build([], remove=["docs"]).passages, texts()) == (0, "")
    assert build().added == 2
    for path, cause in (("dcos", "holds nothing from there"), ("", "is empty")):
        with pytest.raises(InputError, match=cause):
            build([], remove=path)


def test_prune_removes_a_deleted_file_that_was_named_alone_unless_its_folder_is_empty():
    build(["docs/a.txt", "docs/sub/b.txt", "share/x.txt"])
    Path("docs/a.txt").unlink()
    Path("docs/sub/b.txt").unlink()
    assert build("share/x.txt").removed == 0
    assert build("share/x.txt", prune=True).removals == {"docs/a.txt": "deleted"}


def test_an_index_that_moves_alone_still_knows_a_share_that_was_offline_meanwhile(docs):
    build(["docs", "share"])
    move("share", "offline")
    out = move("index", "far/away/index")
    report = build(write(docs, {"a.txt": "C."}), out, prune=True)
    assert (report.updated, report.unchanged, texts(out)) == (1, 1, "BCXY")
    build(write(move("offline", "share"), {"x.txt": "Z."}), out)
    assert texts(out) == "BCYZ"


def test_a_copy_of_a_whole_project_follows_its_own_files():
    build()
    for name in ("docs", "index"):
        shutil.copytree(name, f"copy/{name}")
    build(write(Path("copy/docs"), {"a.txt": "C."}), "copy/index")
    assert (texts(), texts("copy/index")) == ("AB", "BC")


def as_format_1(index):
    """Rewrite an index of text files in the documented layout of format 1."""
    config = json.loads((index / folder.CONFIG).read_text())
    data = index / "robust_rag_data_1"
    files = [
        {"path": f"../{file['source']}", "sha256": file["sha256"], "passages": file["passages"]}
        for file in map(json.loads, (data / "files.jsonl").read_text().splitlines())
    ]
    (data / "files.jsonl").write_text("".join(json.dumps(file) + "\n" for file in files))
    shutil.rmtree(data / "keywords")
    del config["embedder"]["prefixes"]
    sizes = {path.name: path.stat().st_size for path in data.iterdir()}
    (index / folder.CONFIG).write_text(json.dumps(config | {"format_version": 1, "sizes": sizes}))


@pytest.mark.parametrize("place", ["index", "far/away/index"])
def test_format_1_opens_whole_and_is_brought_in_line_with_a_named_folder(docs, place, caplog):
    build([write(docs, {"c.txt": "C."}), "share"])
    as_format_1(Path("index"))
    out = move("index", place)
    assert texts(out) == "ABCXY" and "has no keyword index" in caplog.text

    (docs / "c.txt").unlink()
    report = build(write(docs, {"a.txt": "D."}), out, prune=True)
    assert (report.updated, report.removed, texts(out)) == (2, 1, "BDXY")
    assert folder.read_config(out).format_version == 2
    assert (build(out=out).unchanged, build("share", out).updated) == (2, 2)


def test_a_moved_index_of_format_1_does_not_take_a_namesake_for_its_folder():
    build("share")
    as_format_1(Path("index"))
    out = move("index", "other/index")
    build(write(Path("other/share"), {"x.txt": "N."}), out)
    assert texts(out) == "NXY"


def test_format_1_keeps_an_empty_sub_folder_since_it_may_be_a_share(docs, caplog):
    build(write(docs, {"share/x.txt": "X.", "share/deep/y.txt": "Y."}))
    as_format_1(Path("index"))
    shutil.rmtree(docs / "sub")
    move("docs/share", "offline")
    (docs / "share").mkdir()
    assert (build().removed, build(prune=True).removed, texts()) == (1, 0, "AXY")
    assert f"missing from {docs.resolve() / 'share'}: 2" in caplog.text
    build(write(docs, {"share/x.txt": "X."}))
    assert texts() == "AX"


def test_reading_a_format_1_file_again_does_not_make_its_offline_copy_a_moved_file(docs):
    build([write(docs, {"x.txt": "X.", "y.txt": "Y."}), write(Path("share"), {"z.txt": "Z."})])
    as_format_1(Path("index"))
    shutil.rmtree("share")
    assert (build().removed, texts()) == (0, "ABXXYYZ")


def test_format_1_that_moved_alone_replaces_a_file_that_stood_beside_it():
    build(write(Path(), {"a.txt": "A."}) / "a.txt")
    as_format_1(Path("index"))
    out = move("index", "far/index")
    build(write(Path(), {"a.txt": "B."}) / "a.txt", out)
    assert texts(out) == "B"


class Project:
    """A folder of documents and an index, which random changes edit and move."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.home = Path("home").absolute()
        self.docs, self.index = self.home / "docs", self.home / "index"
        self.count = 0
        write(self.docs, {"first.txt": "This one stays, since an empty folder is not mirrored."})

    def name(self):
        self.count += 1
        return f"n{self.count}"

    def place(self):
        subfolder = self.random.choice(["", "a", "a/b", "c", ".hidden"])
        return (
            self.docs
            / subfolder
            / f"{self.random.randrange(4)}.{self.random.choice(['md', 'txt'])}"
        )

    def content(self):
        sections = (f"## {self.name()}\n\nText {self.name()}.\n\n" for _ in range(3))
        return self.random.choice([*["".join(sections).encode()] * 4, b"A copy.", b"", b"caf\xe9"])

    def change_files(self):
        files = sorted(p for p in self.docs.rglob("[0-9].*") if not p.is_symlink())
        folders = sorted(path for path in self.docs.iterdir() if path.is_dir())
        action = self.random.choice(["add", "add", "edit", "rename", "delete", "link", "folder"])
        if action == "add" or not files:
            self.place_file().write_bytes(self.content())
        elif action == "edit":
            self.random.choice(files).write_bytes(self.content())
        elif action == "rename":
            move(self.random.choice(files), self.place())
        elif action == "folder" and folders:
            move(self.random.choice(folders), self.random.choice([self.docs, Path()]) / self.name())
        else:
            (path := self.random.choice(files)).unlink()
            if action == "link":
                path.symlink_to(self.docs / "first.txt")

    def place_file(self):
        path = self.place()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        return path

    def move_index(self):
        self.index = move(self.index, self.home / self.name() / self.random.choice(["i", "a/i"]))

    def move_both(self):
        old, self.home = self.home, move(self.home, Path(self.name(), "home").absolute())
        self.docs = self.home / self.docs.relative_to(old)
        self.index = self.home / self.index.relative_to(old)

    def move_docs(self):
        self.docs = move(self.docs, self.home / self.name())


@pytest.mark.parametrize("seed", range(12))
def test_after_any_changes_indexing_again_gives_the_passages_of_a_fresh_index(seed):
    def passages(out):
        return sorted((hit.source, hit.heading_path, hit.text) for hit in hits(out))

    project = Project(seed)
    build(project.docs, project.index)
    for step in range(8):
        moves = [None, None, project.move_index, project.move_both, project.move_docs]
        if chosen := project.random.choice(moves):
            chosen()
        # A folder that moves alone is known by its files, so they change only afterwards.
        for _ in range(0 if chosen == project.move_docs else project.random.randint(1, 8)):
            project.change_files()
        build(project.docs, project.index, prune=project.random.random() < 0.5)
        build(project.docs, f"fresh{step}")
        assert passages(project.index) == passages(f"fresh{step}")
