"""Calibrating the judge, on the scripted model and reader."""

import json
import tomllib
from importlib import resources
from itertools import pairwise, product
from pathlib import Path

import pytest
import scripted
import torch
from tiny import tiny_adapter, tiny_model, tiny_tokenizer

from robust_rag import RobustLLM
from robust_rag.adapters import store
from robust_rag.check.calibration import GENERAL_FILE, General
from robust_rag.check.matching import topic_words
from robust_rag.data import sources
from robust_rag.engine import language_model
from robust_rag.engine.tokens import ChatTokenizer
from robust_rag.errors import DataError
from robust_rag.train import evidence, fitting, general, judge, privacy

NAMES = ["".join(parts) for parts in product("BCDFGHJK", "aeiou", ("lm", "rv"))]


@pytest.fixture
def capitals(recipe, tmp_path, monkeypatch):
    """The scripted model knows every other capital."""
    towns = {f"{name}ia": f"{name[::-1].title()}{name.lower()}" for name in NAMES}
    monkeypatch.setattr(scripted, "KNOWN", dict(list(towns.items())[::2]))
    rows = [
        {
            "question": f"What is the capital of {land}?",
            "answers": [town],
            "context": f"{town} is the capital of {land}.",
        }
        for land, town in towns.items()
    ]
    (path := tmp_path / "capitals.jsonl").write_text("\n".join(map(json.dumps, rows)))
    network = scripted.ScriptedNetwork(ChatTokenizer(tiny_tokenizer()))
    network.module = tiny_model()
    network.config = network.module.config
    monkeypatch.setattr(language_model, "Network", lambda *_: network)
    local = {f"Is {i} {'Ours' if i % 2 else 'Else'}?": bool(i % 2) for i in range(30)}
    monkeypatch.setattr(evidence, "labelled_questions", lambda: local)
    update = {"judge_data": {str(path): 80}, "test_known": 0, "test_unknown": 0}
    return recipe.model_copy(update=update)


@pytest.mark.parametrize("with_grft", [False, True])
def test_a_calibrated_judge_reaches_each_verdict(capitals, tmp_path, monkeypatch, with_grft):
    store.save(tiny_adapter(tiny_model()), "", tmp_path / "grft")
    options = {"adapter": tmp_path / "grft" if with_grft else None, "work": tmp_path / "work"}
    judge.run(capitals, tmp_path / "out", **options)

    calibration = store.own_calibration(store.load_any(tmp_path / "out"))
    assert set(calibration.gates) == ({"false", "unhelpful"} if with_grft else set())
    for low, high in pairwise(calibration.curve):
        assert low.no_answer >= high.no_answer and low.conflict >= high.conflict
    known, unknown = "What is the capital of Balmia?", "What is the capital of Zembla?"
    answers = RobustLLM(capitals.model, adapter=tmp_path / "out").answer_batch(
        [
            (unknown, "Onhava is the capital of Zembla."),
            (known, "Onhava is the capital of Balmia."),
            (known, "Onhava is the capital of Zembla."),
            (unknown, "Lima is the capital of Peru."),
        ]
    )
    assert [a.verdict for a in answers] == ["accepted", "conflict", "unhelpful", "unanswerable"]
    assert answers[1].short_answer == "Mlabbalm" and answers[1].confidence > 0.8

    for call in ("scan", "sequence"):  # a second run gathers nothing again
        monkeypatch.setattr(language_model.LanguageModel, call, None)
    judge.run(capitals, tmp_path / "again", **options)
    assert store.own_calibration(store.load_any(tmp_path / "again")) == calibration


def test_the_general_calibrations_weigh_only_what_each_level_has(capitals, tmp_path):
    [(data, size)] = capitals.judge_data.items()
    table = f"[[models]]\nmodel = '{capitals.model}'\njudge_data = {{ '{data}' = {size} }}\n"
    (tmp_path / "general.toml").write_text(table)
    general.run(tmp_path / "general.toml", tmp_path / "general.json", tmp_path / "work")

    fitted = General.model_validate_json((tmp_path / "general.json").read_text())
    for level in general.LEVELS:
        heads = fitted.best_for(level).heads
        assert ("draft_logprob" in heads["no_answer"].weights) == level.prefill
        assert ("quiz_logprob" in heads["memory_correct"].weights) == level.logprobs
        assert ("agreeing_samples" in heads["memory_correct"].weights) == level.sampling


def test_the_bundled_general_calibrations_come_from_the_committed_recipe():
    bundled = General.model_validate_json(GENERAL_FILE.read_text())
    recipe = tomllib.loads((Path(__file__).parent.parent / "train/general.toml").read_text())
    assert bundled.recipe["models"] == recipe["models"]
    assert tuple(own.needs for own in bundled.calibrations) == general.LEVELS


def test_too_few_known_questions_is_explained(capitals, tmp_path, monkeypatch):
    monkeypatch.setattr(scripted, "KNOWN", {})
    with pytest.raises(DataError, match="gets 0 right"):
        judge.run(capitals, tmp_path / "out")


def test_a_probe_gives_each_sample_a_logit_that_its_own_label_did_not_shape():
    torch.manual_seed(0)
    states, labels = torch.randn(200, 400), torch.arange(200) % 2 == 0
    probe, held_out = fitting.fit_probe(list(map(str, range(200))), states, labels, 9.0)
    assert all(
        (probe(state.numpy()) > 0) == label for state, label in zip(states, labels, strict=True)
    )
    assert ((held_out > 0) == labels).float().mean() < 0.62


def test_no_question_that_calibration_ships_with_is_a_test_question():
    listed = (resources.files("robust_rag.data") / "private/questions.json").read_bytes()
    private = [r.question for r in sources.load("private")]
    private += [question for group in json.loads(listed).values() for question in group]
    tested = {
        frozenset(topic_words(r.question)) for n in ("company", "fluent") for r in sources.load(n)
    }
    assert not [question for question in private if frozenset(topic_words(question)) in tested]
    assert set(privacy.labelled_questions().values()) == {True, False}
