"""Each way of saving work saves it, and changes no reply."""

import gc
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import FAMILIES, generate, tiny_model, tiny_tokenizer

from robust_rag import Request
from robust_rag.model.language_model import LanguageModel
from robust_rag.model.lookup import Lookup
from robust_rag.model.network import Network
from robust_rag.model.tap import Tap

QUESTION = "What is the capital of France?"


@pytest.fixture
def steps(monkeypatch):
    """The sizes of each step's segments."""
    seen, call = [], Network.__call__

    def counted(self, segments):
        seen.append([len(segment.tokens) for segment in segments])
        return call(self, segments)

    monkeypatch.setattr(Network, "__call__", counted)
    return seen


def finished(lm, row):
    def program():
        yield [row]

    list(lm.run([program()]))
    return row


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("temperature", [0, 1.0])
def test_guesses_right_or_wrong_change_only_the_steps(family, temperature, steps, monkeypatch):
    lm, prompt = LanguageModel(tiny_model(family), tiny_tokenizer()), list(range(20))

    def written(guess):
        monkeypatch.setattr(Lookup, "guess", guess)
        tap = Tap()
        steps.clear()
        row = finished(lm, lm.row(prompt, 24, temperature=temperature, seed=0, hooks={1: tap}))
        return row, tap.states(len(row.cache)), len(steps)

    plain, states, count = written(lambda *_: [])

    def three_right_then_wrong(lookup, limit):
        done = len(lookup._tokens) - len(prompt)
        return [*plain.reply[done : done + 3], 0, 0][:limit]

    row, own_states, own_count = written(three_right_then_wrong)
    assert (row.reply, row.cache.tokens) == (plain.reply, plain.cache.tokens)
    assert row.logprobs == pytest.approx(plain.logprobs, abs=1e-3)
    torch.testing.assert_close(own_states, states, rtol=1e-3, atol=1e-3)
    assert own_count <= count // 4 + 2


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(0, 5))
def test_a_guess_is_what_once_followed_the_last_token(tokens, limit):
    guess = Lookup(tokens).guess(limit)
    assert len(guess) <= limit and bool(guess) == bool(limit and tokens[-1] in tokens[:-1])
    assert bytes([tokens[-1], *guess]) in bytes(tokens)


def test_the_longest_match_decides_a_guess():
    assert Lookup([1, 2, 3, 9, 2, 8, 1, 2]).guess(2) == [3, 9]


@pytest.mark.parametrize("method", ["plain", "robust"])
def test_a_start_that_prompts_share_is_read_no_more(tiny_llm, steps, method):
    system = {"role": "system", "content": "You speak for Lyon and Paris. " * 20}

    def ask(llm, passage):
        steps.clear()
        answer = llm.chat([system, {"role": "user", "content": QUESTION}], context=[passage])
        return answer, sum(map(sum, steps))

    def make():
        llm = tiny_llm(method=method, use_memory=method == "plain").load()
        if llm._loaded.judge:  # so that the gate shows any change in the states
            torch.manual_seed(0)
            llm._loaded.judge.adapter.grft.gate.weight.normal_(0, 0.01)
        return llm

    llm = make()
    ask(llm, "Ants dig.")
    ask(llm, "Bees hum.")
    (warm, few), (cold, many) = (
        ask(each, "Paris is the capital of France.") for each in (llm, make())
    )
    assert many - few > len(system["content"])
    assert warm.text == cold.text and warm.gate == pytest.approx(cold.gate, abs=1e-6)


def test_kept_starts_are_bounded_and_distinct_prompts_keep_none(tiny_llm):
    llm = tiny_llm(method="plain", max_tokens=1).load()
    prefixes = llm._loaded._prefixes
    prefixes._room = 500
    for letter in "abcd":
        llm.chat(letter * 200)
    assert not prefixes._kept
    for letter in "abcd":
        llm.chat(letter * 200)
    assert 0 < sum(len(prefix.cache) for prefix in prefixes._kept) <= 500


def test_the_context_is_read_once_and_memory_shares_its_steps(tiny_llm, steps):
    llm, passage = tiny_llm().load(), "The capital of France is Paris. " * 40
    steps.clear()
    llm.answer(QUESTION, [passage])
    assert len(passage) < sum(map(sum, steps)) < 1.5 * len(passage)
    assert any(min(sizes) < 12 and max(sizes) > 40 for sizes in steps)


def test_the_reply_does_not_wait_for_memory(scripted_llm):
    llm, prompts_at_first = scripted_llm(), []
    job = llm._start(
        Request(QUESTION, ["Lyon is the capital of France."]),
        lambda _: prompts_at_first or prompts_at_first.append(len(llm.prompts)),
    )
    assert job.future.result().verdict == "conflict"
    assert prompts_at_first[0] < len(llm.prompts)


@pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="needs FBGEMM")
@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt_oss"])
def test_a_shrunk_model_lets_go_of_its_weights_and_replies_the_same(family):
    model, prompt = tiny_model(family).bfloat16().float(), list(range(20))
    wanted, weight = generate(model, prompt, 12), model.lm_head.weight.detach().clone()
    memory = weakref.ref(model.lm_head.weight.untyped_storage())
    lm = LanguageModel(model, tiny_tokenizer())
    del model
    lm.shrink()
    gc.collect()
    assert memory() is None
    assert finished(lm, lm.row(prompt, 12)).reply == wanted
    torch.testing.assert_close(lm.model.lm_head.weight, weight, rtol=0, atol=1e-7)
