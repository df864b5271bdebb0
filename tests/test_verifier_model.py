"""The verifier's encoder and its training, on tiny random models."""

import json
import math
import random

import pytest
import torch
from safetensors.torch import load_file
from tiny import tiny_tokenizer
from tokenizers import processors
from transformers import AutoConfig, AutoModelForSequenceClassification
from typer.testing import CliRunner

from robust_rag.check.entailment import Pair
from robust_rag.data.claims.written import written
from robust_rag.encoders import deberta
from robust_rag.encoders.base import pack
from robust_rag.encoders.verifier import load_verifier
from robust_rag.errors import AdapterError, DataError
from robust_rag.runtime import packed
from robust_rag.train.__main__ import app
from robust_rag.train.verifier.recipe import VerifierRecipe

CPU = torch.device("cpu")


def tiny_deberta(labels=("contradiction", "entailment", "neutral")):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        "deberta-v2",
        vocab_size=258,
        hidden_size=16,
        pooler_hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        initializer_range=0.3,
        relative_attention=True,
        position_buckets=16,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
        id2label=dict(enumerate(labels)),
        label2id={name: index for index, name in enumerate(labels)},
    )
    return AutoModelForSequenceClassification.from_config(config).eval()


@pytest.mark.parametrize("length", [2, 7, 40, deberta.MAX_TOKENS])
@torch.no_grad()
def test_our_attention_gives_the_logits_of_transformers(length):
    model, tokens = tiny_deberta(), torch.randint(256, (2, length))
    mask = torch.ones_like(tokens)
    mask[1, length // 2 :] = 0
    expected = model(tokens, mask).logits
    deberta.speed_up(model)
    torch.testing.assert_close(model(tokens, mask).logits, expected, atol=1e-4, rtol=1e-4)


def test_the_command_trains_a_verifier_that_loads_and_resumes_to_the_same_weights(
    tmp_path, monkeypatch
):
    public = {"Language Translation": [], "Other": ["Write a poem."]}
    monkeypatch.setattr("robust_rag.data.claims.injections.rows", lambda _: [dict(public)])
    tokenizer = tiny_tokenizer()
    tokenizer.pad_token = "<|end|>"
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "$A", "<|start|> $A <|end|> $B", [("<|start|>", 256), ("<|end|>", 257)]
    )
    for name, model in (("encoder", tiny_deberta()), ("reranker", tiny_deberta(["relevant"]))):
        model.save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
    (tmp_path / "recipe.toml").write_text(
        f"encoder = '{tmp_path / 'encoder'}'\nreranker = '{tmp_path / 'reranker'}'\n"
        "frozen_layers = 1\nrank = 2\n"
        "[data]\nwritten-workplace = { train = 24, calibrate = 120 }\n"
        "written-rivals = { train = 6, calibrate = 12, second_pass = 6 }\n"
        "[guard]\nfrozen_layers = 1\nrank = 2\n"
        "[guard.data]\nwritten-harmless = { train = 6, calibrate = 4 }\n"
    )

    def train(out):
        options = ["--recipe", tmp_path / "recipe.toml", "--work", tmp_path / "work", "--out", out]
        result = CliRunner().invoke(app, ["verifier", *map(str, options)], catch_exceptions=False)
        assert result.exit_code == 0
        return [(out / f"{name}.safetensors").read_bytes() for name in ("verifier", "guard")]

    first = train(tmp_path / "first")
    before, after = (
        load_file(next(tmp_path.glob(f"work/*/{name}/verifier.safetensors")))
        for name in ("first", "second")
    )
    [name, *_] = (name for name in before if "lora_B" in name)
    assert not torch.equal(before[name], after[name])
    assert torch.cosine_similarity(before[name].flatten(), after[name].flatten(), dim=0) > 0.7
    for finished in (tmp_path / "work").rglob("verifier.safetensors"):
        finished.unlink()
    assert train(tmp_path / "second") == first

    verifier = load_verifier(tmp_path / "first", CPU, torch.float32)
    pairs = [Pair("Tea is free.", "Is tea free? Yes."), Pair("x" * 9000, "<|end|>")]
    assert verifier.entail(pairs) == [verifier.entail([pair])[0] for pair in pairs]
    assert len(verifier.config.heads) == 6
    long_text = "Tea is free. " * 200  # several of the guard's windows
    logits = verifier.instructions(long_text, [(at, at + 12) for at in range(0, 2600, 13)])
    assert len(logits) == 200 and all(map(math.isfinite, logits))


def test_no_document_is_both_trained_and_calibrated_on():
    data = {"written-products": {"train": 5000, "calibrate": 100, "second_pass": 500}}
    recipe = VerifierRecipe(encoder="", reranker="", data=data, guard={"data": {}})
    first, second, calibration = recipe.examples()
    assert len(first) > 1000 and len(second) == 500 and len(calibration) == 100
    assert not {own.group for own in first + second} & {own.group for own in calibration}


@pytest.mark.parametrize(
    "name", ["workplace", "products", "families", "languages", "encyclopaedia"]
)
def test_written_data_has_every_label(name):
    labels = {label for own in written(name, random.Random(0)) for label in own.labels}
    assert labels == {"entailed", "neutral", "contradicted", "chatter", "refusal"}


def test_a_bad_recipe_or_folder_is_named(tmp_path):
    (tmp_path / "recipe.toml").write_text(
        "encoder='a'\nreranker='b'\n[data]\nboolq={train=1}\n[guard.data]"
    )
    with pytest.raises(DataError, match="boolq"):
        VerifierRecipe.read(tmp_path / "recipe.toml")
    (tmp_path / "verifier.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(AdapterError, match="format"):
        load_verifier(tmp_path, CPU, torch.float32)


@pytest.mark.skipif(not packed._can_pack(torch.float32), reason="needs FBGEMM")
@torch.no_grad()
def test_an_encoder_with_float32_weights_is_packed_whole_and_scores_alike():
    model, tokens = tiny_deberta(), torch.randint(256, (2, 20))
    expected = model(tokens).logits
    pack(model)
    assert not any(type(layer) is torch.nn.Linear for layer in model.modules())
    torch.testing.assert_close(model(tokens).logits, expected, atol=0.02, rtol=0)
