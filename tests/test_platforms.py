"""Other machines and later versions of torch, as far as they can be imitated here."""

import subprocess
import sys

import pytest
import torch
from accelerate.utils import send_to_device
from tiny import tiny_model, tiny_tokenizer

from robust_rag import RobustLLM
from robust_rag.engine.cache import KVCache
from robust_rag.engine.network import Network, Segment
from robust_rag.runtime import packed
from robust_rag.runtime.pretrained import pick_dtype

_NOTE_IMPORTS = """
import importlib, platform, sys

class Watcher:
    def find_spec(self, name, *_):
        if name in ("torch", "faiss"):
            sys.exit(print(name))

platform.system = lambda: "Darwin"
sys.meta_path.insert(0, Watcher())
importlib.import_module(sys.argv[1])
"""


@pytest.mark.parametrize(
    "module", ["retrieval.index", "retrieval.build", "retrieval.wikipedia", "data.cases"]
)
def test_on_macos_torch_is_imported_before_faiss(module):
    command = [sys.executable, "-c", _NOTE_IMPORTS, f"robust_rag.{module}"]
    assert subprocess.check_output(command, text=True).strip() == "torch"


@torch.no_grad()
def test_the_logits_to_keep_are_not_tied_to_the_first_device():
    def send_away(_, arguments, options):
        """As accelerate sends every input to the first device, which the last layer is not on."""
        moved = send_to_device(options["logits_to_keep"], "meta")
        return arguments, options | {"logits_to_keep": moved}

    model = tiny_model()
    network = Network(model)
    network.module.register_forward_pre_hook(send_away, with_kwargs=True)
    logits = network([Segment([5, 6, 7], KVCache(), logits=2)])
    expected = model(torch.tensor([[5, 6, 7]])).logits[0, 1:]
    torch.testing.assert_close(logits, expected, rtol=1e-3, atol=1e-3)


@pytest.fixture
def untried():
    packed._can_pack.cache_clear()
    yield
    packed._can_pack.cache_clear()


def gone(*_):
    raise AttributeError("no such operator")


@pytest.mark.parametrize(
    ("dtype", "library", "name", "stand_in"),
    [
        ("float32", "quantized", "linear_prepack_fp16", gone),
        ("float32", "quantized", "linear_unpack_fp16", gone),
        ("float32", "quantized", "linear_dynamic_fp16", lambda inputs, _: inputs),
        ("bfloat16", "mkldnn", "_is_mkldnn_bf16_supported", gone),
        ("bfloat16", "mkldnn", "_reorder_linear_weight", gone),
        ("bfloat16", "mkldnn", "_linear_pointwise", None),
    ],
)
def test_a_model_answers_without_the_private_operators(
    untried, tmp_path, monkeypatch, dtype, library, name, stand_in
):
    model = tiny_model().bfloat16().to(getattr(torch, dtype))
    model.save_pretrained(tmp_path / "model")
    settings = {"tokenizer": tiny_tokenizer(), "method": "plain", "max_tokens": 4}
    expected = RobustLLM(model, **settings).chat("Hi").text

    monkeypatch.setattr(getattr(torch.ops, library), name, stand_in, raising=False)
    assert not packed.pack(model)
    assert RobustLLM(tmp_path / "model", dtype=dtype, **settings).chat("Hi").text == expected


def test_a_cpu_of_which_torch_tells_nothing_gets_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert pick_dtype("auto", torch.device("cpu")) == torch.float32
