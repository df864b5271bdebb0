"""What Grft's gate reads: the same in training as in an answer."""

import pytest
import torch
from tiny import tiny_adapter, tiny_model, tiny_tokenizer

from robust_rag import Passage, RobustLLM
from robust_rag.adapters import store
from robust_rag.check.evidence import Memory
from robust_rag.errors import AdapterError
from robust_rag.grft import gate, memory
from robust_rag.grft.model import GrftModel
from robust_rag.prompts import rag_messages
from robust_rag.train import grft, samples
from robust_rag.train.recipe import HeldOutTest

QUESTION = "What is the capital of France?"
FIRM = {
    "wordings_agree": 1.0,
    "quiz_probability": 0.9,
    "agreeing_quiz_probability": 0.9,
    "short_logprob": -0.1,
    "sentence_least_logprob": -0.5,
}


def test_firm_memory_counts_only_against_passages_that_lack_its_answer():
    paris = Memory("It is Paris.", "Paris", FIRM)
    false = memory.scalars(paris, "Nice", QUESTION, "The capital is Nice.")
    true = memory.scalars(paris, "Paris", QUESTION, "The capital is Paris.")

    assert false["unconfirmed_quiz_probability"] == 0.9
    assert [name for name, value in true.items() if value] == ["memory_is_draft"]


def test_memory_that_says_more_than_the_passage_is_confirmed_through_the_draft():
    longer = Memory("It is Budapest, Hungary.", "Budapest, Hungary", FIRM)
    found = memory.scalars(longer, "Budapest", "Where was she born?", "She was born in Budapest.")
    assert not found["memory_unconfirmed"]


def test_a_yes_is_confirmed_by_the_draft_since_no_passage_has_the_word():
    yes, asked = (
        Memory("Yes, it is.", "Yes", FIRM),
        ("Is Paris in France?", "Paris lies in France."),
    )
    assert not memory.scalars(yes, "yes", *asked)["memory_unconfirmed"]
    assert memory.scalars(yes, "No", *asked)["memory_unconfirmed"]


@pytest.mark.parametrize(
    "groups", [["prompt-state"], ["closed-book", "draft"], ["draft-states", "closed-book"]]
)
def test_an_answer_has_the_gate_value_that_training_saw(groups, recipe, tmp_path, monkeypatch):
    seen, gate_features = [], grft.gate_features

    def kept(run, stored, inputs):
        seen.append((stored, gate_features(run, stored, inputs)))
        return seen[-1][1]

    def own_wording(question, passages, rng):
        return rag_messages(question, [Passage(text) for text in passages])

    monkeypatch.setattr(grft, "gate_features", kept)
    monkeypatch.setattr(samples, "any_wording", own_wording)
    changes = {"gate_inputs": groups, "max_steps": 1, "test_known": 0, "test_unknown": 0}
    grft.run(recipe.model_copy(update=changes), tmp_path / "out")

    weights = store.load(tmp_path / "out").grft
    llm = RobustLLM(recipe.model, adapter=tmp_path / "out", method="grft", max_tokens=1)
    stored, features = seen[0]
    wanted = weights.gate_logit(features[:4]).sigmoid()
    cases = [item.sample.case for item in stored[:4]]
    found = [llm.answer(case.record.question, case.passages).gate for case in cases]
    torch.testing.assert_close(torch.tensor(found), wanted, atol=0.01, rtol=0)
    assert wanted.std() > 0.02


def test_a_gate_with_an_unknown_feature_is_refused():
    adapter = tiny_adapter(tiny_model())
    inputs = gate.inputs_of(["draft"]).model_copy(update={"state_features": ["state_of_mind"]})
    with pytest.raises(AdapterError, match="does not compute"):
        GrftModel(
            store.Adapter(adapter.config.model_copy(update={"calibration": inputs}), adapter.grft)
        )


def test_auto_takes_weights_without_a_calibration_for_the_papers_methods_alone(
    tmp_path, monkeypatch
):
    model = tiny_model()
    adapter = tiny_adapter(model)
    bare = store.Adapter(adapter.config.model_copy(update={"judge": None}), adapter.grft)
    store.save(bare, "A card.", tmp_path / "weights")
    monkeypatch.setattr(store, "BUNDLED", tmp_path)

    def gate_under(method):
        llm = RobustLLM(model, tokenizer=tiny_tokenizer(), method=method, max_tokens=1)
        return llm.answer(QUESTION, ["The capital of France is Paris."]).gate

    assert gate_under("robust") is None
    assert gate_under("grft") < 0.5


def test_each_test_of_a_recipe_gets_its_tables_with_the_papers_gate_as_a_row(recipe, tmp_path):
    tests = {
        "False": HeldOutTest(data=recipe.data, scenarios={"contradictory": 2}),
        "True": HeldOutTest(data=recipe.data, scenarios={"matched": 1}),
    }
    figures = grft.run(recipe.model_copy(update={"tests": tests, "max_steps": 1}), tmp_path / "out")

    false, true = figures.split("### False, with")[1].split("### True, with")
    assert "contradictory" in false and "matched" not in false
    assert "matched" in true and "contradictory" not in true
    assert "| grft, the paper's gate" in true
