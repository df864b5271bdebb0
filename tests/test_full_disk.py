"""A write that fails gives one clear error, spoils no file, and loses no finished work."""

import errno
import os
import sqlite3
from contextlib import contextmanager

import pytest
from test_eval import arguments, run  # noqa: F401 (a fixture)

from robust_rag import disk
from robust_rag.errors import DiskError
from robust_rag.evaluate.predictions import Runner
from robust_rag.journal import Journal
from robust_rag.train import grft, merging, tuning
from robust_rag.train.runs import WORK_FOLDER

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.usefixtures("capsys")  # pytest's own capture files would meet the limit


@contextmanager
def fails_past(size):
    """The system refuses to let a file grow, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises(DiskError, match=r"Cannot write to .* run the same command again"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    paths = (path for path in folder.iterdir() if path.name != WORK_FOLDER)
    return {path.name: path.read_bytes() for path in paths}


@pytest.fixture
def quick(recipe):
    return recipe.model_copy(update={"max_steps": 2, "test_known": 0, "test_unknown": 0})


@pytest.mark.parametrize("size", [0, 20_000])
@pytest.mark.parametrize("kind", ["grft", "full"])
def test_training_keeps_the_earlier_weights_and_can_be_run_again(quick, tmp_path, kind, size):
    def train(out):
        if kind == "grft":
            grft.run(quick, out, overwrite=True)
        else:
            tuning.run(kind, quick, out, overwrite=True)

    train(out := tmp_path / "out")
    before = contents(out)
    with fails_past(size):
        train(out)
    assert contents(out) == before
    train(out)
    assert {path.name for path in out.iterdir()} == before.keys()


def test_merging_keeps_what_the_folder_held(quick, tmp_path):
    for name in ("lora", "out"):
        tuning.run("lora", quick, tmp_path / name)
    before = contents(tmp_path / "out")
    with fails_past(20_000):
        merging.run(str(tmp_path / "lora"), tmp_path / "out", overwrite=True)
    assert contents(tmp_path / "out") == before


def test_evaluation_keeps_its_results_and_predictions(arguments, tmp_path, monkeypatch):  # noqa: F811
    command = [*arguments, "--timed=0", "--scenarios=matched"]
    with fails_past(0):
        run(*command)
    printed = run(*command)
    before = contents(tmp_path / "out")
    monkeypatch.setattr(Runner, "trial", None)
    with fails_past(1000):
        run(*command)
    assert contents(tmp_path / "out") == before
    assert run(*command) == printed


def test_a_journal_on_a_full_disk_keeps_its_entries(tmp_path):
    with Journal(tmp_path / "journal") as journal:
        journal.put("first", 1)
        journal._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(DiskError, match="disk is full"):
            journal.put("second", "x" * 100_000)
        assert journal.get("first") == 1


def test_only_a_failure_of_the_disk_is_called_one(tmp_path):
    with pytest.raises(DiskError, match="No space left"), disk.writing(tmp_path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with pytest.raises(sqlite3.OperationalError), disk.writing(tmp_path):
        sqlite3.connect(":memory:").execute("no statement")
