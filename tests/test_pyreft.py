"""Grft inside pyreft's own model. `make install` installs pyreft, so these tests never skip."""

import importlib
import sys
from dataclasses import replace

import pyreft
import pytest
import torch
from tiny import tiny_adapter, tiny_model, tiny_tokenizer

from robust_rag import RobustLLM
from robust_rag.adapters import store
from robust_rag.engine.cache import KVCache
from robust_rag.engine.network import Network, Segment
from robust_rag.errors import AdapterError, InputError
from robust_rag.grft import drafting, markers
from robust_rag.reft import GrftBridge

PAIRS = [
    ("Who wrote Emma?", ["Bees dance, and they make honey."]),
    ("Who wrote Emma?", ["Austen wrote Emma."]),
    ("Where is Lyon?", ["Ants dig."]),
]


class Bridged:
    """A tiny model in pyreft, whose gate opens where the passages lack the question's words."""

    def __init__(self, folder, family="llama", dtype=torch.float32):
        self.model = tiny_model(family).to(dtype)
        self.adapter = tiny_adapter(self.model, gate_open=True)
        overlap = drafting.SCALARS.index("question_in_passages") - len(drafting.SCALARS)
        self.adapter.grft.gate.weight[:, overlap] = -20
        store.save(self.adapter, "", folder)
        self.bridge = GrftBridge(self.model, folder, tokenizer=tiny_tokenizer())
        self.reft = pyreft.get_reft_model(self.model, self.bridge.config())
        self.batch = self.bridge.prepare(PAIRS)

    def logits(self, **changes):
        return self.reft(**self.batch.for_forward() | changes)[1].logits.detach()


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3_text"])  # pyreft lacks the last
def test_pyreft_gives_our_logits_and_a_shut_gate_the_base_model_s(tmp_path, family):
    it = Bridged(tmp_path, family)
    assert [row.gate for row in it.batch.rows] == [True, False, True]
    base = it.model(**it.batch.for_forward()["base"]).logits
    for row, theirs, unedited in zip(it.batch.rows, it.logits(), base, strict=True):
        hooks = {it.adapter.config.layer: it.adapter.grft.hook(row.first_position)}
        segment = Segment(row.tokens, KVCache(), len(row.tokens), hooks if row.gate else None)
        ours = Network(it.model)([segment])
        torch.testing.assert_close(theirs[-len(ours) :], ours, rtol=0, atol=2e-4)
        moved = (theirs != unedited)[-len(ours) :].any(-1)
        assert moved.sum() == (it.adapter.config.positions if row.gate else 0)


@pytest.mark.parametrize(("family", "cache"), [("llama", True), ("llama", False), ("gpt2", True)])
def test_pyreft_generates_the_claim_that_robust_llm_reads(tmp_path, monkeypatch, family, cache):
    it, claims, parse = Bridged(tmp_path, family), [], markers.parse
    monkeypatch.setattr(markers, "MAX_TOKENS", 12)
    monkeypatch.setattr(markers, "parse", lambda text: claims.append(text) or parse(text))
    llm = RobustLLM(
        it.model, adapter=tmp_path, method="grft", tokenizer=tiny_tokenizer(), max_tokens=1
    )
    assert [llm.answer(*pair).gate > 0.5 for pair in PAIRS] == [row.gate for row in it.batch.rows]

    given = it.batch.for_generate()
    _, edited = it.reft.generate(**given, max_new_tokens=12, use_cache=cache)
    base = it.model.generate(**given["base"], max_new_tokens=12)
    replies = edited[:, given["base"]["input_ids"].shape[1] :]
    texts = tiny_tokenizer().batch_decode(replies, skip_special_tokens=True)
    assert [text.partition("\n")[0] for text in texts[::2]] == claims
    assert (edited != base).any(-1).tolist() == [True, False, True]


def test_beams_keep_the_gate_of_their_own_row(tmp_path):
    it, options = Bridged(tmp_path), {"max_new_tokens": 4, "num_beams": 2}
    _, together = it.reft.generate(**it.batch.for_generate(), **options)
    for row, tokens in zip(it.batch.rows, together, strict=True):
        _, alone = it.reft.generate(**replace(it.batch, rows=[row]).for_generate(), **options)
        assert tokens[-4:].tolist() == alone[0, -4:].tolist()


def test_pyreft_saves_and_loads_the_intervention_of_a_bfloat16_model(tmp_path):
    it = Bridged(tmp_path, dtype=torch.bfloat16)
    before = it.logits()
    it.reft.save(tmp_path / "saved")
    it.reft = pyreft.ReftModel.load(tmp_path / "saved", it.model)
    assert torch.equal(it.logits(), before)


def test_a_question_that_cannot_be_checked_has_a_shut_gate(tmp_path):
    it = Bridged(tmp_path)
    rows = it.bridge.prepare([("Who wrote Emma?", []), ("Who?", ["x" * 8100])]).rows
    assert [row.gate for row in rows] == [False, False]
    assert all(tiny_tokenizer().decode(row.tokens).endswith("assistant\n") for row in rows)


def test_an_edit_without_its_gates_or_whole_prompt_is_refused(tmp_path):
    it = Bridged(tmp_path)
    for subspaces in (None, 1, [[[1, 0]] * 2], [[[0.5, 0]] * 3]):
        with pytest.raises(InputError, match=r"\[gate, first_position\]"):
            it.logits(subspaces=subspaces)
    with pytest.raises(InputError, match="no unit_locations"):
        it.logits(unit_locations={"base": [0, 1, 2]})


def test_weights_for_another_model_are_refused(tmp_path):
    store.save(tiny_adapter(tiny_model()), "", tmp_path)
    with pytest.raises(AdapterError, match="another model"):
        GrftBridge(tiny_model(seed=1), tmp_path, tokenizer=tiny_tokenizer())


def test_without_pyreft_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreft", None)
    for name in ("robust_rag.reft", "robust_rag.adapters.pyreft"):
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match="pip install --no-deps pyreft"):
        importlib.import_module("robust_rag.reft")
