import hashlib
import json

import pytest
import torch
from safetensors.torch import load, save
from tiny import tiny_adapter, tiny_model, tiny_tokenizer

from robust_rag import RobustLLM
from robust_rag.adapters import store
from robust_rag.adapters.grft import Grft
from robust_rag.errors import AdapterError

ASK = ("Who wrote Emma?", ["Austen wrote Emma."])


@pytest.fixture
def folder(tmp_path):
    store.save(tiny_adapter(tiny_model()), "card", tmp_path / "adapter")
    return tmp_path / "adapter"


def llm(model=None, **settings):
    return RobustLLM(model or tiny_model(), tokenizer=tiny_tokenizer(), max_tokens=2, **settings)


def test_the_edit_moves_later_states_along_exactly_rank_directions():
    torch.manual_seed(0)
    h = torch.randn(30, 16)
    moves = Grft(16, 4, 1).hook(first_position=12)(h, 2) - h
    assert not moves[:10].any() and moves[10:].all()
    assert torch.linalg.matrix_rank(moves, atol=1e-4) == 4


def test_an_adapter_loads_as_it_was_saved(tmp_path):
    adapter = tiny_adapter(tiny_model())
    store.save(adapter, "card", tmp_path)
    loaded = store.load(tmp_path)
    torch.testing.assert_close(loaded.grft.state_dict(), adapter.grft.state_dict(), rtol=0, atol=0)
    assert loaded.config.fingerprint == adapter.config.fingerprint


def test_saving_overwrites_only_when_told_to_and_spares_other_files(folder):
    (folder / "notes.txt").write_text("mine")
    before = llm(adapter=folder).identity()["adapter"]
    other = tiny_adapter(tiny_model(), gate_open=True)
    with pytest.raises(AdapterError, match="--overwrite"):
        store.save(other, "new", folder)
    assert (folder / "README.md").read_text() == "card"

    store.save(other, "new", folder, overwrite=True)
    assert (store.load(folder).grft.gate.bias > 0).all()
    assert (folder / "notes.txt").read_text() == "mine"
    assert llm(adapter=folder).identity()["adapter"] != before


def test_the_model_is_recognised_in_a_folder_and_another_dtype(folder, tmp_path, monkeypatch):
    tiny_model().save_pretrained(tmp_path / "copy")
    tiny_tokenizer().save_pretrained(tmp_path / "copy")
    monkeypatch.setattr(store, "BUNDLED", folder.parent)
    copy = RobustLLM(tmp_path / "copy", method="grft", dtype="bfloat16", max_tokens=2)
    assert copy.answer(*ASK).gate is not None


def test_weights_for_another_model_are_refused(folder):
    with pytest.raises(AdapterError, match="trained for another model, tiny"):
        llm(tiny_model(seed=1), adapter=folder).answer(*ASK)


def test_a_format_1_adapter_opens_and_takes_the_general_calibration(folder):
    weights = load((folder / store.WEIGHTS_FILE).read_bytes())
    heads = {"unhelpful": weights["gate.weight"].shape[1], "firm": 5}
    old = {f"{name}.weight": torch.ones(1, size) for name, size in heads.items()}
    old |= {f"{name}.bias": torch.ones(1) for name in heads}
    (folder / store.WEIGHTS_FILE).write_bytes(content := save(weights | old))
    config = json.loads((folder / store.CONFIG_FILE).read_text())
    del config["judge"]
    config["calibration"]["memory_features"] = list("abcde")
    config |= {"format_version": 1, "weights_sha256": hashlib.sha256(content).hexdigest()}
    (folder / store.CONFIG_FILE).write_text(json.dumps(config))

    loaded = store.load(folder)
    torch.testing.assert_close(loaded.grft.state_dict(), weights, rtol=0, atol=0)
    assert llm(adapter=folder).answer(*ASK).confidence is not None
    store.save(loaded, "", folder, overwrite=True)
    assert store.load(folder).config.format_version == 3


def test_format_2_opens_whole_and_is_saved_in_the_current_format(tmp_path):
    bundled = store.BUNDLED / "smollm2-360m-instruct"
    stored = json.loads((bundled / store.CONFIG_FILE).read_text())
    assert stored["format_version"] == 2
    old, new = stored["judge"], store.load(bundled).config.judge

    assert new.private.weights == old["local"]["weights"]
    assert [own.no_answer for own in new.curve] == [own["silent"] for own in old["curve"]]
    for head, was in zip(new.heads.values(), old["heads"].values(), strict=True):
        assert (head.bias, *head.weights.values()) == (was["bias"], *was["weights"].values())
    store.save(store.load(bundled), "", tmp_path)
    assert store.load(tmp_path).config.judge == new


def test_a_model_without_weights_is_judged_and_grft_names_the_command():
    for adapter in ("auto", None):
        answer = llm(adapter=adapter).answer(*ASK)
        assert answer.verdict != "unchecked" and answer.gate is None
    with pytest.raises(AdapterError, match=r"python -m robust_rag\.train grft --model"):
        llm(method="grft").answer(*ASK)
    assert llm(method="plain").answer(*ASK).verdict == "unchecked"


def test_a_missing_adapter_is_named(tmp_path):
    with pytest.raises(AdapterError, match=r"nowhere.* is not a folder"):
        llm(adapter=str(tmp_path / "nowhere")).answer(*ASK)
    with pytest.raises(AdapterError, match=r"robust_rag_config\.json cannot be read"):
        llm(adapter=tmp_path).answer(*ASK)


def test_a_hub_id_is_downloaded(folder, monkeypatch):
    monkeypatch.setattr(
        "robust_rag.adapters.folder.snapshot_download",
        lambda name, **_: {"team/grft": folder}[name],
    )
    assert llm(adapter="team/grft").answer(*ASK).gate is not None


@pytest.mark.parametrize("name", [store.CONFIG_FILE, store.WEIGHTS_FILE])
@pytest.mark.parametrize("damage", [lambda b: b[:100], lambda b: b"", lambda b: b[:-1] + b"\x7f"])
def test_a_damaged_file_is_named(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(AdapterError, match=f"{name} is damaged"):
        store.load(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 99}, "format version 99"),
        ({"rank": 3}, "does not fit"),
        ({"layer": 40}, "no layer 40"),
        ({"kind": "other"}, "kind"),
    ],
)
def test_a_wrong_config_is_named(folder, change, cause):
    path = folder / store.CONFIG_FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(AdapterError, match=cause):
        store.load(folder)
