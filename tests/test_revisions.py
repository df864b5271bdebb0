"""Models load at their pins, and weights at the commits that they were made with."""

import re
from dataclasses import replace

import pytest
import sentence_transformers
import torch
from scripted import ScriptedExtractor
from tiny import tiny_adapter, tiny_model, tiny_tokenizer

from robust_rag import RobustLLM, revisions
from robust_rag.adapters import store
from robust_rag.adapters.folder import BaseConfig, read_config
from robust_rag.check.calibration import GENERAL_FILE, General
from robust_rag.engine.load import load_model
from robust_rag.errors import AdapterError, ModelError
from robust_rag.retrieval.dense import Encoder
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER
from robust_rag.settings import DEFAULT_MODEL
from robust_rag.train.recipe import DEFAULT_READER
from robust_rag.train.runs import started

NAME = "example/tiny"
OLD, SAME_WEIGHTS, NEW = "a" * 40, "b" * 40, "c" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An offline cache with three commits of one model. The main branch has other weights."""
    repository = tmp_path / "hub" / "models--example--tiny"
    for commit in (OLD, SAME_WEIGHTS, NEW):
        model = tiny_model()
        if commit == NEW:
            for weight in model.parameters():
                torch.nn.init.normal_(weight)
        model.save_pretrained(repository / "snapshots" / commit)
        tiny_tokenizer().save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(NEW)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def adapter(tmp_path):
    made = tiny_adapter(tiny_model())
    update = {"base_model": NAME, "revision": OLD, "reader_revision": SAME_WEIGHTS}
    folder = tmp_path / "adapters" / "tiny"
    store.save(replace(made, config=made.config.model_copy(update=update)), "", folder)
    return folder


def test_every_model_that_we_choose_is_pinned_to_a_commit():
    general = General.model_validate_json(GENERAL_FILE.read_bytes())
    chosen = {DEFAULT_MODEL, DEFAULT_READER, DEFAULT_EMBEDDER}
    chosen |= {table["model"] for table in general.recipe["models"]}
    chosen |= {calibration.reader for calibration in general.calibrations}
    assert chosen <= revisions.PINNED.keys()
    assert all(re.fullmatch("[0-9a-f]{40}", commit) for commit in revisions.PINNED.values())


@pytest.mark.parametrize("folder", sorted(store.BUNDLED.iterdir()), ids=lambda path: path.name)
def test_bundled_weights_were_made_at_the_pins(folder):
    config = read_config(folder, BaseConfig)
    assert config.revision == revisions.PINNED[config.base_model]
    if config.kind in store.KINDS and (judged := store.config_of(store.load_any(folder))).judge:
        assert judged.reader_revision == revisions.PINNED[judged.judge.reader]


def test_a_pin_holds_when_the_main_branch_moves(hub, monkeypatch):
    assert load_model(NAME).revision == NEW
    monkeypatch.setitem(revisions.PINNED, NAME, OLD)
    pinned = load_model(NAME, dtype="float32")
    assert pinned.revision == OLD
    torch.testing.assert_close(pinned.model.state_dict(), tiny_model().state_dict())
    assert load_model(NAME, revision="main").revision == NEW


def test_the_embedding_model_is_asked_for_at_its_pin(monkeypatch):
    def refuse(_, *, device, revision):
        raise OSError(f"asked for {revision}")

    monkeypatch.setattr(sentence_transformers, "SentenceTransformer", refuse)
    with pytest.raises(ModelError, match=revisions.PINNED[DEFAULT_EMBEDDER]):
        Encoder(DEFAULT_EMBEDDER)


def test_training_records_the_commit_and_not_the_branch(hub, recipe, tmp_path):
    recipe = recipe.model_copy(update={"model": NAME, "revision": "main"})
    with started(recipe, tmp_path / "out", overwrite=False, work=None) as run:
        assert run.config("lora").revision == NEW


def test_an_adapter_brings_the_commits_that_it_was_made_with(hub, adapter, monkeypatch):
    asked = []
    monkeypatch.setattr(ScriptedExtractor, "__init__", lambda _, *given: asked.append(given[3]))
    llm = RobustLLM(NAME, adapter=adapter).load()
    assert (llm._loaded.generator.model.revision, asked) == (OLD, [SAME_WEIGHTS])


def test_another_revision_is_refused_or_warned_of(hub, adapter, caplog):
    with pytest.raises(AdapterError, match=f"Pass revision='{OLD}'"):
        RobustLLM(NAME, adapter=adapter, revision="main").load()
    RobustLLM(NAME, adapter=adapter, revision=SAME_WEIGHTS).load()
    assert f"at revision {OLD}, and this is {SAME_WEIGHTS}" in caplog.text


def test_bundled_weights_are_not_dropped_in_silence(hub, adapter, caplog, monkeypatch):
    monkeypatch.setattr(store, "BUNDLED", adapter.parent)
    with pytest.raises(AdapterError, match="no Grft weights"):
        RobustLLM(NAME, method="grft").load()
    assert "The bundled weights are not used" in caplog.text
