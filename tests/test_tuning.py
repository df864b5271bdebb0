import logging
import re

import pytest
import torch
from peft import PeftModel
from tiny import generate, tiny_model, tiny_tokenizer
from transformers import AutoModelForCausalLM

from robust_rag import RobustLLM
from robust_rag.answer import Verdict
from robust_rag.engine.tokens import ChatTokenizer
from robust_rag.errors import AdapterError
from robust_rag.evaluate import stated_verdicts
from robust_rag.grft.markers import StatedVerdict
from robust_rag.train import tuning
from robust_rag.train.recipe import Full, Lora

TURNS = [{"role": "user", "content": "Who has key 1?"}]


@pytest.fixture
def recipe(recipe):
    rates = {"epochs": 2, "learning_rate": 1e-2}
    return recipe.model_copy(update={"lora": Lora(**rates), "full": Full(batch_size=4, **rates)})


@pytest.mark.parametrize("kind", ["lora", "full"])
def test_tuning_learns_and_replies_as_in_the_plain_libraries(kind, recipe, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    figures = tuning.run(kind, recipe, out := tmp_path / "out")
    first, last = map(float, re.search(r"loss: (\S+) at first, (\S+) at", caplog.text).groups())
    assert last < first - 0.2
    assert f"| {kind} " in figures and figures in (out / "README.md").read_text()
    assert not [path for path in out.iterdir() if path.is_dir() or path.suffix in (".bin", ".pt")]

    base, tokenizer = tiny_model(), ChatTokenizer(tiny_tokenizer())
    settings = {"tokenizer": tiny_tokenizer(), "method": "plain", "max_tokens": 12}
    before = RobustLLM(base, **settings).chat(TURNS).text
    ours = RobustLLM(base, adapter=out, **settings).chat(TURNS).text
    assert RobustLLM(base, **settings).chat(TURNS).text == before != ours
    theirs = (
        PeftModel.from_pretrained(tiny_model(), out)
        if kind == "lora"
        else AutoModelForCausalLM.from_pretrained(out)
    )
    assert ours == tokenizer.decode(generate(theirs, tokenizer.prompt(TURNS), 12))


@pytest.mark.parametrize("kind", ["lora", "full"])
def test_an_interrupted_run_resumes_to_the_same_weights(kind, recipe, tmp_path, monkeypatch):
    recipe = recipe.model_copy(update={"max_steps": 6, "test_known": 0, "test_unknown": 0})
    monkeypatch.setattr(tuning, "_CHECKPOINT_SECONDS", 0)
    tuning.run(kind, recipe, tmp_path / "whole")
    steps, backward = [], tuning._backward

    def counted(*arguments):
        steps.append(None)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return backward(*arguments)

    monkeypatch.setattr(tuning, "_backward", counted)
    with pytest.raises(KeyboardInterrupt):
        tuning.run(kind, recipe, tmp_path / "cut")
    tuning.run(kind, recipe, tmp_path / "cut")

    assert len(steps) == 4 + 3
    whole, cut = (next((tmp_path / name).glob("*.safetensors")) for name in ("whole", "cut"))
    assert whole.read_bytes() == cut.read_bytes()


def test_tuned_weights_are_refused_where_they_do_not_fit(recipe, tmp_path):
    recipe = recipe.model_copy(update={"max_steps": 1, "test_known": 0, "test_unknown": 0})
    tuning.run("lora", recipe, out := tmp_path / "out")

    def ask(model, method):
        RobustLLM(model, tokenizer=tiny_tokenizer(), adapter=out, method=method).chat(TURNS)

    with pytest.raises(AdapterError, match="--overwrite"):
        tuning.run("full", recipe, out)
    with pytest.raises(AdapterError, match="holds a model"):
        tuning.run("full", recipe, tmp_path / "model", overwrite=True)
    with pytest.raises(AdapterError, match="method='plain'"):
        ask(tiny_model(), "robust")
    with pytest.raises(AdapterError, match="another model"):
        ask(tiny_model(seed=1), "plain")
    (out / "adapter_model.safetensors").write_bytes(b"cut short")
    with pytest.raises(AdapterError, match="damaged"):
        ask(tiny_model(), "plain")

    tuning.run("full", recipe, out, overwrite=True)
    assert not any("lora" in n for n in AutoModelForCausalLM.from_pretrained(out).state_dict())


def test_the_loss_is_on_the_reply_alone():
    model, prompt, reply = tiny_model(), [1, 2, 3, 4], [5, 6]
    labels = torch.tensor([[-100] * 4 + reply])
    expected = model(torch.tensor([prompt + reply]), labels=labels).loss.item()
    assert tuning._backward(model, [(prompt, reply)], model.device) == pytest.approx(expected)


def test_what_a_model_is_taught_to_say_is_read_back():
    assert stated_verdicts.parse(stated_verdicts.conflict("Paris", "Nice")) == StatedVerdict(
        Verdict.CONFLICT, "Paris", "Nice"
    )
    assert stated_verdicts.parse(stated_verdicts.unhelpful("Paris")) == StatedVerdict(
        Verdict.UNHELPFUL, "Paris"
    )
    assert stated_verdicts.parse(stated_verdicts.accepted("Paris")) == StatedVerdict(
        Verdict.ACCEPTED, None, "Paris"
    )
    assert stated_verdicts.parse("Paris, I think.") == StatedVerdict(Verdict.ACCEPTED)
