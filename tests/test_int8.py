"""dtype="int8": near the float model, the same in any batch, and fit to train through."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import tiny_model, tiny_tokenizer

from robust_rag import RobustLLM
from robust_rag.engine.cache import KVCache
from robust_rag.engine.load import load_model
from robust_rag.engine.network import Segment
from robust_rag.errors import DataError, InputError
from robust_rag.evaluate.processes import Team
from robust_rag.generators.local import LocalGenerator
from robust_rag.runtime import int8
from robust_rag.runtime.int8 import Int8Matrix
from robust_rag.train import tuning
from robust_rag.train.rl.plan import Plan
from robust_rag.train.rl.policy import Policy

pytestmark = pytest.mark.skipif(not int8.is_available(), reason="needs an x86 CPU")


@pytest.fixture(autouse=True, scope="module", params=["oneDNN", "FBGEMM"])
def kernel(request):
    if request.param == "oneDNN" and not int8.onednn_has_bfloat16():
        pytest.skip("needs bfloat16")
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "FBGEMM":
            patch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
        yield


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def saved(folder, family="llama"):
    shape = {"hidden_size": 128, "head_dim": 64, "intermediate_size": 160}
    model = tiny_model(family, **shape)
    for weight in model.parameters():  # wide random layers would magnify any error
        weight.data.normal_(0 if weight.ndim == 2 else 1, 0.05)
    model.bfloat16().save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


@given(st.integers(0, 99), st.sampled_from([128, 160, 255, 960]), st.integers(1, 20))
@settings(max_examples=25, deadline=None, derandomize=True)
def test_a_product_is_near_the_exact_one_and_the_same_in_any_batch(seed, width, tokens):
    torch.manual_seed(seed)
    weight, inputs = torch.randn(130, width), torch.randn(tokens, width)
    inputs[0] *= 1000  # as a model's first token is
    matrix = Int8Matrix(weight)
    together = matrix.linear(inputs)

    for row, own in zip(inputs, together, strict=True):
        assert error(own, weight @ row) < 0.03
        assert error(matrix.linear(row[None])[0], own) < 0.002
    assert error(matrix.to_dense(), weight) < 0.03


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inputs_that_change_in_place_are_rounded_again(mode):
    matrix = Int8Matrix(torch.eye(128))
    with mode():
        inputs = torch.ones(1, 128)
        matrix.linear(inputs)
        assert error(matrix.linear(inputs.mul_(3)), inputs) < 0.03


@pytest.mark.parametrize(
    ("width", "options", "rounded"),
    [
        (128, {}, True),
        (129, {}, False),
        (128, {"dtype": "bfloat16"}, False),
        (128, {"model_kwargs": {"dtype": "float32"}}, False),
    ],
)
def test_a_wide_model_is_rounded_by_default(width, options, rounded, tmp_path, monkeypatch):
    monkeypatch.setattr("robust_rag.engine.load._LEAST_WIDTH_FOR_INT8", width)
    llm = RobustLLM(saved(tmp_path), method="plain", max_tokens=2, **options)
    assert llm.chat("Who?").usage.output_tokens == 2
    layer = llm.components.generator.model.model.model.layers[0].mlp.up_proj
    assert isinstance(layer, int8.Int8Linear) == rounded
    assert not load_model(tmp_path).in_int8  # as training loads it


def test_one_large_channel_does_not_round_the_others_away():
    torch.manual_seed(0)
    weight, inputs = torch.randn(128, 1024), torch.randn(4, 1024)
    weight[:, 7], inputs[:, 7] = 0, 100
    assert error(Int8Matrix(weight).linear(inputs), inputs @ weight.T) < 0.1  # unturned, 0.23


def test_the_largest_values_do_not_overflow_and_zeros_stay_zeros():
    weight = torch.ones(128, 255)  # of an odd width, so it is not turned
    inputs = torch.stack([torch.ones(255), torch.zeros(255)])
    torch.testing.assert_close(Int8Matrix(weight).linear(inputs), inputs @ weight.T)


def test_a_gradient_is_near_the_exact_one():
    torch.manual_seed(0)
    weight, wanted = torch.randn(192, 128), torch.randn(5, 192)
    inputs = torch.randn(5, 128, requires_grad=True)
    (Int8Matrix(weight).linear(inputs) * wanted).sum().backward()
    assert error(inputs.grad, wanted @ weight) < 0.04


@pytest.mark.parametrize("family", ["llama", "qwen2"])  # the second has biases
@pytest.mark.parametrize("shrunk", [False, True])
def test_a_model_is_rounded_and_keeps_its_fingerprint(family, shrunk, tmp_path):
    folder = saved(tmp_path, family)
    exact, rounded = (
        load_model(folder, dtype=dtype, frozen=not shrunk) for dtype in ("float32", "int8")
    )
    identities = [LocalGenerator(model).identity() for model in (exact, rounded)]
    if shrunk:
        rounded.shrink()
    wanted, found = (m.network([Segment(range(30), KVCache(), 30)]) for m in (exact, rounded))

    assert 0.005 < error(found, wanted) < 0.1
    assert identities[0]["weights"] == identities[1]["weights"]
    assert identities[0] != identities[1]  # so stored results of the one do not serve the other


def test_a_pass_that_asks_for_no_logits_and_a_lora_both_work(tmp_path):
    base = load_model(saved(tmp_path), dtype="int8")
    assert not len(base.network([Segment(range(5), KVCache())]))

    policy = Policy(base, Plan(layers=2), seed=0, team=Team("cpu"))
    before = policy.learner([Segment(range(9), KVCache(), 1)])
    before[0, 7].backward()
    torch.optim.SGD(policy.weights, lr=0.1, maximize=True).step()
    assert policy.sampler.network([Segment(range(9), KVCache(), 1)])[0, 7] > before[0, 7] + 0.01
    saved_weights = policy.saved.state_dict().items()
    assert any(weight.any() for name, weight in saved_weights if "lora_B" in name)


def test_a_served_lora_is_not_rounded(tmp_path):
    base = load_model(saved(tmp_path), dtype="int8", frozen=False)
    served = Policy(base, Plan(layers=2, rank=128), seed=0, team=Team("cpu")).sampler
    served.shrink()
    layer = served.model.model.layers[-1].mlp.up_proj
    assert isinstance(layer.base_layer, int8.Int8Linear)
    assert type(layer.lora_A["default"]) is torch.nn.Linear


def test_states_that_one_kernel_stored_do_not_serve_the_other(tmp_path, monkeypatch):
    first = load_model(saved(tmp_path), dtype="int8")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    second = load_model(tmp_path, dtype="int8")
    assert second.dtype == torch.float32
    assert (first.precision == second.precision) == (first.dtype == torch.float32)


def test_the_supervised_trainers_refuse_it(recipe, tmp_path):
    with pytest.raises(DataError, match="int8"):
        tuning.run("lora", recipe.model_copy(update={"dtype": "int8"}), tmp_path / "out")


def test_it_answers_and_is_refused_where_it_cannot_run(tmp_path, monkeypatch):
    options = {"dtype": "int8", "method": "plain", "max_tokens": 3}
    assert RobustLLM(saved(tmp_path), **options).answer("Who?", ["Ann."]).usage.output_tokens == 3
    monkeypatch.setattr(int8, "is_available", lambda: False)
    with pytest.raises(InputError, match="x86"):
        RobustLLM(tmp_path, **options).load()
