"""`tiny_llm` runs a random model, and `scripted_llm` replies by rule (see scripted.py)."""

import pytest
import torch
from scripted import OPEN, SILENT, ScriptedNetwork
from tiny import tiny_adapter, tiny_model, tiny_tokenizer

from robust_rag import RobustLLM
from robust_rag.adapters import store
from robust_rag.model import language_model
from robust_rag.model.tokens import ChatTokenizer
from robust_rag.prompts import read

torch.set_num_threads(1)  # tiny tensors gain nothing from more


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache" / name)


@pytest.fixture
def readings(monkeypatch):
    """What the core made of each request."""
    seen = []
    monkeypatch.setattr("robust_rag.llm.read", lambda r: seen.append(read(r)) or seen[-1])
    return seen


@pytest.fixture
def tiny_llm(tmp_path_factory):
    """Makes a RobustLLM on a tiny random model, whose gate is always shut or always open."""

    def make(family="llama", *, gate_open=False, window=8192, **settings):
        model, folder = tiny_model(family, window=window), tmp_path_factory.mktemp("adapter")
        store.save(tiny_adapter(model, gate_open=gate_open), "", folder)
        settings = {"adapter": folder, "max_tokens": 8, "tokenizer": tiny_tokenizer(), **settings}
        return RobustLLM(model, **settings)

    return make


@pytest.fixture
def scripted_llm(tmp_path_factory, monkeypatch):
    """Makes a RobustLLM that reaches every verdict. Its `prompts` lists what the model was sent."""

    def make(*, window=8192, **settings):
        model, folder = tiny_model(window=window), tmp_path_factory.mktemp("adapter")
        adapter = tiny_adapter(model)
        adapter.grft.gate.weight[0, OPEN] = 100
        adapter.grft.unhelpful.weight[0, SILENT] = 100
        adapter.grft.firm.weight[0, 0] = 100
        store.save(adapter, "", folder)
        network = ScriptedNetwork(ChatTokenizer(tiny_tokenizer()))
        network.config = model.config
        llm = RobustLLM(model, adapter=folder, tokenizer=tiny_tokenizer(), **settings)
        with monkeypatch.context() as patch:
            patch.setattr(language_model, "Network", lambda _: network)
            assert llm.context_window == window  # loads the model
        llm.prompts = network.prompts
        return llm

    return make
