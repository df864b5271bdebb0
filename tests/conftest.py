"""`tiny_llm` runs a random model, and `scripted_llm` replies by rule (see scripted.py)."""

import json

import pytest
import torch
from scripted import OPEN, ScriptedExtractor, ScriptedGenerator, ScriptedNetwork, ScriptedVerifier
from tiny import (
    ALWAYS_ANSWERS,
    bag_of_words,
    tiny_adapter,
    tiny_calibration,
    tiny_model,
    tiny_tokenizer,
)

from robust_rag import RobustLLM
from robust_rag.adapters import store
from robust_rag.check import calibration
from robust_rag.data.knowledge import Prober
from robust_rag.engine import language_model
from robust_rag.engine.tokens import ChatTokenizer
from robust_rag.prompts import read
from robust_rag.train.general import LEVELS
from robust_rag.train.recipe import Recipe

torch.set_num_threads(1)  # tiny tensors gain nothing from more


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache" / name)


def general_with(**heads):
    """For every level of evidence."""
    full = tiny_calibration(**heads)
    others = [full.model_copy(update={"needs": level, "stops_early": True}) for level in LEVELS]
    return calibration.General(recipe={}, calibrations=[full, *others])


@pytest.fixture(autouse=True)
def scripted_extractor(request, monkeypatch):
    """In place of the real encoders, and of the general calibrations that were made with them."""
    if request.node.get_closest_marker("real_model"):
        return
    for module in ("loading", "evaluate.trial", "train.evidence"):
        monkeypatch.setattr(f"robust_rag.{module}.AnswerExtractor", ScriptedExtractor)
    monkeypatch.setattr(calibration, "general", lambda: general_with(no_answer=ALWAYS_ANSWERS))
    monkeypatch.setattr(
        "robust_rag.encoders.verifier.load_verifier", lambda *_, **__: ScriptedVerifier()
    )


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """A tiny model, which is taken to know every other question of a file."""
    for name, start in (("known", 0), ("unknown", 1), ("mistaken", 3)):
        monkeypatch.setattr(Prober, name, lambda _, records, i=start: iter(records[i::2]))
    monkeypatch.setattr("robust_rag.train.runs.Encoder", lambda *_: bag_of_words)
    monkeypatch.setattr("robust_rag.train.closing.MAX_TOKENS", 4)
    tiny_model().save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    names = [a + b for a in "BCDFGHJKL" for b in ("ax", "em", "ip", "ot", "un", "yr", "ol", "ed")]
    rows = [
        {"question": f"Who has key {i}?", "answers": [name], "context": f"{name} has key {i}."}
        for i, name in enumerate(names)
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return Recipe(
        model=str(tmp_path / "model"),
        data=[str(tmp_path / "rows.jsonl")],
        dtype="float32",
        max_known=10,
        max_unknown=10,
        layer=0,
        epochs=10,
        judge_data={},
        test_known=2,
        test_unknown=2,
    )


@pytest.fixture(scope="session")
def real_llm():
    return RobustLLM(max_tokens=32).load()


@pytest.fixture
def fresh_settings(monkeypatch):
    """LlamaIndex's settings are global, and some engines write to them."""
    from llama_index.core import MockEmbedding, Settings

    for name in vars(Settings):
        monkeypatch.setattr(Settings, name, None)
    monkeypatch.setattr("llama_index.core.global_tokenizer", None)
    Settings.embed_model = MockEmbedding(embed_dim=4)


@pytest.fixture
def readings(monkeypatch):
    """What the core made of each request."""
    seen = []
    monkeypatch.setattr("robust_rag.llm.read", lambda r: seen.append(read(r)) or seen[-1])
    return seen


@pytest.fixture
def tiny_llm(tmp_path_factory):
    """Makes a RobustLLM on a tiny random model, whose gate is always shut or always open."""

    def make(family="llama", *, gate_open=False, gate_noise=0, window=8192, **settings):
        model, folder = tiny_model(family, window=window), tmp_path_factory.mktemp("adapter")
        adapter = tiny_adapter(model, gate_open=gate_open)
        adapter.grft.gate.weight.normal_(0, gate_noise)  # so that it shows a change in the states
        store.save(adapter, "", folder)
        settings = {"adapter": folder, "max_tokens": 8, "tokenizer": tiny_tokenizer(), **settings}
        return RobustLLM(model, **settings)

    return make


@pytest.fixture
def scripted_llm(tmp_path_factory, monkeypatch):
    """Makes a RobustLLM that reaches every verdict. Its `prompts` lists what the model was sent."""

    def make(*, window=8192, heads=None, capabilities=calibration.EVERYTHING, **settings):
        if settings.get("method", "").startswith("grft"):
            return with_grft(window, **settings)
        generator = ScriptedGenerator(capabilities, window)
        with monkeypatch.context() as patch:
            patch.setattr(calibration, "general", lambda: general_with(**heads or {}))
            llm = RobustLLM(generator, **settings).load()
        llm.prompts, llm.calls = generator.prompts, generator.calls
        return llm

    def with_grft(window, **settings):
        """Grft reads and edits hidden states, so it needs the engine."""
        model, folder = tiny_model(window=window), tmp_path_factory.mktemp("adapter")
        adapter = tiny_adapter(model)
        adapter.grft.gate.weight[0, OPEN] = 100
        adapter.grft.gate.bias += settings.pop("gate_bias", 0)
        store.save(adapter, "", folder)
        network = ScriptedNetwork(ChatTokenizer(tiny_tokenizer()))
        network.config = model.config
        llm = RobustLLM(model, adapter=folder, tokenizer=tiny_tokenizer(), **settings)
        with monkeypatch.context() as patch:
            patch.setattr(language_model, "Network", lambda *_: network)
            llm.load()
        llm.prompts = network.prompts
        return llm

    return make
