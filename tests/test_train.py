import json
import logging
import re
import tomllib
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import tiny_adapter, tiny_model, tiny_tokenizer
from typer.testing import CliRunner

from robust_rag import RobustLLM
from robust_rag.adapters import store
from robust_rag.adapters.folder import BaseConfig, read_config
from robust_rag.data import sources
from robust_rag.data.cases import Case
from robust_rag.data.claims.files import UPSTREAM
from robust_rag.data.record import Record
from robust_rag.data.scenario import Scenario
from robust_rag.engine.cache import KVCache
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.network import Segment
from robust_rag.errors import AdapterError, DataError
from robust_rag.generators.local import LocalGenerator
from robust_rag.train import calibration, edit, grft, samples
from robust_rag.train.__main__ import app
from robust_rag.train.heads import Gate, Head, threshold
from robust_rag.train.recipe import Recipe
from robust_rag.train.verifier.recipe import VerifierRecipe

RECIPES = Path(__file__).parent.parent / "train"


def test_training_learns_and_its_result_loads(recipe, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    figures = grft.run(recipe, tmp_path / "out")

    first, last = map(float, re.search(r"loss: (\S+) at first, (\S+) at", caplog.text).groups())
    assert last < first - 0.3
    basis = store.load(tmp_path / "out").grft.basis.weight
    torch.testing.assert_close(basis @ basis.T, torch.eye(recipe.rank), atol=1e-4, rtol=0)
    assert "| grft-requery" in figures and figures in (tmp_path / "out/README.md").read_text()
    assert len(list((tmp_path / "out").iterdir())) == 3
    llm = RobustLLM(recipe.model, adapter=tmp_path / "out", max_tokens=2)
    assert llm.answer("Who has key 1?", ["Bem has key 1."]).gate is not None
    with pytest.raises(AdapterError, match="--overwrite"):
        grft.run(recipe, tmp_path / "out")


def test_an_interrupted_run_resumes_to_the_same_weights(recipe, tmp_path, monkeypatch):
    recipe = recipe.model_copy(update={"max_steps": 30})
    grft.run(recipe, tmp_path / "whole")
    steps, language_loss = [], edit._language_loss

    def counted(*arguments):
        steps.append(None)
        if len(steps) == 25:
            raise KeyboardInterrupt
        return language_loss(*arguments)

    monkeypatch.setattr(edit, "_language_loss", counted)
    with pytest.raises(KeyboardInterrupt):
        grft.run(recipe, tmp_path / "cut")
    monkeypatch.setattr(samples, "_read", None)  # no sample is read a second time
    grft.run(recipe, tmp_path / "cut")

    assert len(steps) == 25 + 10
    whole, cut = (store.load(tmp_path / name).grft.state_dict() for name in ("whole", "cut"))
    torch.testing.assert_close(cut, whole, rtol=0, atol=0)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
def test_the_cached_training_loss_is_that_of_a_whole_pass_with_the_saved_edit(family, tmp_path):
    model = LanguageModel(tiny_model(family), tiny_tokenizer())
    case = Case(Record("Who?", ("Ann",), "Ann."), Scenario.MATCHED, ("Ann.",))
    sample = samples.Sample(case, [{"role": "user", "content": "Ann. Who?"}], "It is Ann")
    [item] = samples.read_samples(LocalGenerator(model), [sample], 1, 5, tmp_path)
    trained = edit.TrainableEdit(item.tensor("states"), rank=2)
    torch.nn.init.normal_(trained.slope)
    torch.nn.init.normal_(trained.offset)
    saved = tiny_adapter(model.model).grft
    trained.fold_into(saved)

    context, target = item.cache().tokens, item.tensor("target")
    tokens = context + item.tensor("tokens").tolist()
    whole, unedited = (
        torch.nn.functional.cross_entropy(
            model.network([Segment(tokens, KVCache(), len(target), hooks)]), target
        )
        for hooks in ({1: saved.hook(len(context))}, None)
    )
    cached = edit._language_loss(model.network, trained, 1, [item], torch.ones(1))
    assert cached.item() == pytest.approx(whole.item(), rel=1e-4)
    assert abs(whole - unedited) > 0.01


def test_without_a_gate_the_edit_is_always_on(recipe, tmp_path):
    grft.run(recipe.model_copy(update={"gate": "none", "max_steps": 5}), tmp_path / "out")
    saved = store.load(tmp_path / "out").grft
    assert not saved.gate.weight.any() and (saved.gate.bias.sigmoid() == 1).all()
    assert not torch.allclose(saved.target.weight, saved.basis.weight)


def test_without_the_gate_loss_the_gate_learns_but_sees_no_label(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(Gate, "loss", None)
    monkeypatch.setattr(calibration, "set_gate_threshold", None)
    grft.run(recipe.model_copy(update={"gate": "unsupervised", "max_steps": 5}), tmp_path / "out")
    assert store.load(tmp_path / "out").grft.gate.weight.any()


def test_a_work_folder_spares_the_next_run_its_reading(recipe, tmp_path, monkeypatch):
    recipe = recipe.model_copy(update={"max_steps": 2})
    grft.run(recipe, tmp_path / "first", work=tmp_path / "work")
    monkeypatch.setattr(samples, "_read", None)
    grft.run(recipe.model_copy(update={"rank": 2}), tmp_path / "second", work=tmp_path / "work")
    assert store.load(tmp_path / "second").config.rank == 2


def test_set_changes_one_field_and_keeps_the_rest_of_its_table():
    changes = ["gate=none", "layer=7", "lora.rank=8", "index=C:\\my index"]
    recipe = Recipe.read(RECIPES / "paper-360m.toml", changes)
    assert (recipe.gate, recipe.layer, recipe.index) == ("none", 7, "C:\\my index")
    assert (recipe.lora.rank, recipe.lora.epochs) == (8, 1)
    for bad, cause in (("layer", "field=value"), ("lora.rnak=1", "lora.rnak")):
        with pytest.raises(DataError, match=cause):
            Recipe.read(None, [bad])


def test_too_few_known_questions_is_explained(recipe, tmp_path):
    with pytest.raises(DataError, match="knows 3 training questions"):
        grft.run(recipe.model_copy(update={"max_known": 3}), tmp_path / "out")


def test_a_file_with_nothing_in_the_train_split_is_named(recipe, tmp_path):
    subject = next(s for s in "abcdefgh" if Record("", (), "", subject=s).split != "train")
    row = {"question": "Who?", "answers": ["Ann"], "context": "Ann.", "subject": subject}
    (path := tmp_path / "one.jsonl").write_text(json.dumps(row))
    with pytest.raises(DataError, match=r"one\.jsonl has nothing to train on"):
        grft.run(recipe.model_copy(update={"data": [*recipe.data, str(path)]}), tmp_path / "out")


def test_a_malformed_row_is_named_before_any_model_loads(tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"question": "Who?", "context": "Ann."}\n')
    arguments = ["grft", "--model", "no/such", "--data", str(tmp_path / "bad.jsonl")]
    result = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path / "out")])
    assert re.search(r"bad\.jsonl.*line 1.*answers", str(result.exception))


@pytest.mark.parametrize(
    ("text", "cause"), [("rnak = 4", "rnak"), ("rank = 0", "rank"), ("rank =", "TOML")]
)
def test_a_bad_recipe_is_named(tmp_path, text, cause):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(DataError, match=cause):
        Recipe.read(tmp_path / "recipe.toml")


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.name)
def test_no_committed_recipe_trains_on_data_that_is_kept_for_measuring(path):
    fields = tomllib.loads(path.read_text())
    if "encoder" in fields:
        for name in VerifierRecipe.read(path).data:
            assert not getattr(UPSTREAM.get(name) or sources.SOURCES.get(name), "measure_only", 0)
        return
    recipes = [Recipe(**table) for table in fields.get("models", [fields])]
    trained_on = ((*r.data, *r.calibrated_on, *r.rl.believed_data) for r in recipes)
    for name in (name for names in trained_on for name in names):
        assert not sources.SOURCES[name].measure_only and name not in (
            "fluent",
            "company",
            "recent",
        )


@pytest.mark.parametrize("path", sorted(store.BUNDLED.iterdir()), ids=lambda path: path.name)
def test_the_bundled_weights_come_from_the_committed_recipe(path):
    recipes = {
        "smollm2-1.7b-instruct": "smollm2-1.7b",
        "smollm2-360m-instruct-rl": "rl-smollm2-360m",
        "smollm3-3b-rl": "rl-smollm3-3b",
        "smollm3-3b": "smollm3-3b",
    }
    committed = Recipe.read(RECIPES / f"{recipes.get(path.name, 'smollm2-360m')}.toml")
    used = {"judge_data": committed.judge_data or {}}  # a config names what was calibrated on
    config = read_config(path, BaseConfig)
    if config.by_rl:  # and every set that was trained on
        used |= {"data": committed.data + committed.rl.believed_data, "test_data": committed.data}
    assert Recipe(**config.recipe) == committed.model_copy(update=used)


def test_a_folded_head_separates_raw_features_of_any_scale():
    torch.manual_seed(0)
    labels = torch.arange(200) % 2 == 0
    features = (torch.randn(200, 3) + torch.tensor([8, 0, 0]) * labels[:, None]) * 50 + 900
    linear = torch.nn.Linear(3, 1)
    Head(features, labels, 1.0).fold_into(linear)
    assert torch.equal(linear(features)[:, 0] > 0, labels)


def test_the_gate_opens_for_contexts_on_either_side_of_the_true_ones():
    torch.manual_seed(0)
    side = torch.arange(300) % 3 - 1
    features = torch.randn(300, 2) + torch.tensor([12, 0]) * side[:, None]
    gate = Gate(Head(features, side > 0, 9.0, side >= 0), Head(features, side < 0, 9.0, side <= 0))
    linear = torch.nn.Linear(2, 2)
    gate.fold_into(linear)
    assert torch.equal(linear(features).amax(1) > 0, side != 0)
    assert torch.equal(gate() > 0, side != 0)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-50, 50), min_size=1, unique=True), st.floats(0, 0.99))
def test_a_threshold_lets_through_as_many_as_the_share_allows(values, share):
    logits = torch.tensor(values).float()
    assert (logits > threshold(logits, share)).sum() == int(share * len(values))
