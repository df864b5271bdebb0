"""Each way of saving work saves it, and changes no reply."""

import asyncio
import gc
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import FAMILIES, generate, prefill, tiny_model, tiny_tokenizer

from robust_rag import RobustLLM
from robust_rag.engine.attention import Layout, attend
from robust_rag.engine.cache import KVCache
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.load import load_model
from robust_rag.engine.lookup import Lookup
from robust_rag.engine.network import Network, Segment
from robust_rag.engine.tap import Tap
from robust_rag.generators import Purpose
from robust_rag.runtime import packed
from robust_rag.runtime.linux import dismiss_workers
from robust_rag.runtime.processor import onednn_has_bfloat16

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
        row = finished(lm, lm.sequence(prompt, 24, temperature=temperature, seed=0, hooks={1: tap}))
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
        messages = [system, {"role": "user", "content": QUESTION}]
        answer = llm.chat(messages, context=[passage], scope="ann")
        return answer, sum(map(sum, steps))

    def make():
        return tiny_llm(method=method, use_memory=method == "plain", gate_noise=0.01).load()

    llm = make()
    ask(llm, "Lyon is the capital of France.")
    ask(llm, "Nice is the capital of France.")
    (warm, few), (cold, many) = (
        ask(each, "Paris is the capital of France.") for each in (llm, make())
    )
    assert many - few > len(system["content"])
    assert warm.text == cold.text and warm.gate == pytest.approx(cold.gate, abs=1e-6)


def test_kept_starts_are_bounded_and_distinct_prompts_keep_none(tiny_llm):
    llm = tiny_llm(method="plain", max_tokens=1).load()
    prefixes = llm._loaded.generator.prefixes
    prefixes._room = 500
    for letter in "abcd":
        llm.chat(letter * 200, scope=letter)
    assert prefixes.tokens == 0
    for letter in "abcd":
        llm.chat(letter * 200, scope=letter)
    assert 0 < prefixes.tokens <= 500


def test_the_context_is_read_once_and_memory_shares_its_steps(tiny_llm, steps):
    llm, passage = tiny_llm().load(), "The capital of France is Paris. " * 40
    llm.answer(QUESTION, passage[:31])  # the starts that all questions share are read now
    steps.clear()
    llm.answer(QUESTION, [passage])
    assert len(passage) < sum(map(sum, steps)) < 1.5 * len(passage)
    assert any(min(sizes) < 12 and max(sizes) > 40 for sizes in steps)


def test_the_reply_is_written_beside_the_draft_and_is_the_one_written_alone(tiny_llm, steps):
    passage, texts = "The capital of France is Paris. " * 40, []
    for method in ("plain", "robust"):
        llm = tiny_llm(adapter=None, method=method, use_memory=method == "plain", notices=None)
        steps.clear()
        texts.append(llm.answer(QUESTION, [passage]).text)
    assert texts[0] == texts[1]
    assert sum(map(sum, steps)) < 1.3 * len(passage)
    assert any(len(sizes) == 2 for sizes in steps)


def test_passages_that_surely_do_not_answer_are_not_read(scripted_llm):
    llm = scripted_llm()
    assert llm.answer(QUESTION, ["Ants dig."]).verdict == "unhelpful"
    assert llm.prompts and not any("Ants" in prompt for prompt in llm.prompts)


def test_a_reply_ends_at_its_first_token_under_the_least_logprob():
    lm, prompt = LanguageModel(tiny_model(), tiny_tokenizer()), list(range(20))
    whole = finished(lm, lm.sequence(prompt, 12))
    least, next_least = sorted(whole.logprobs)[:2]
    cut = finished(lm, lm.sequence(prompt, 12, least_logprob=(least + next_least) / 2))
    assert cut.reply == whole.reply[: whole.logprobs.index(least) + 1] != whole.reply


@pytest.mark.skipif(not onednn_has_bfloat16(), reason="needs bfloat16")
@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.integers(32, 150),
    st.sampled_from([0, 1, 127, 2100]),
    st.sampled_from([None, 20, 200]),
    st.sampled_from([(), (5, 9)]),
)
def test_attention_in_blocks_is_near_the_exact_one(new, read, window, branches):
    torch.manual_seed(new)
    queries = torch.randn(1, 6, new, 16).bfloat16()
    keys, values = torch.randn(2, 1, 2, read + new, 16).bfloat16()
    keys += 8  # real keys share a large part
    options = {"scale": None, "window": window, "softcap": None, "sinks": None}
    with torch.no_grad():
        found, exact = (
            attend(
                *(own.to(dtype) for own in (queries, keys, values)),
                layout=Layout(branches),
                **options,
            )
            for dtype in (torch.bfloat16, torch.float32)
        )
    torch.testing.assert_close(found.float(), exact, rtol=0, atol=0.04)


def test_the_reply_is_written_without_waiting_for_memory(scripted_llm, monkeypatch):
    llm, replying = scripted_llm(timeout=30), threading.Event()
    generator = llm.components.generator
    complete = generator.complete

    async def once_the_reply_has_begun(prompt):
        if prompt.purpose is Purpose.CLOSED_BOOK:
            await asyncio.to_thread(replying.wait, 30)
        elif prompt.purpose is Purpose.REPLY:
            replying.set()
        return await complete(prompt)

    monkeypatch.setattr(generator, "complete", once_the_reply_has_begun)
    assert llm.answer(QUESTION, ["Lyon is the capital of France."]).verdict == "conflict"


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
    assert finished(lm, lm.sequence(prompt, 12)).reply == wanted
    torch.testing.assert_close(lm.model.lm_head.weight, weight, rtol=0, atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_filler_changes_no_reply_and_no_state(family, monkeypatch):
    lm = LanguageModel(tiny_model(family), tiny_tokenizer())

    def written():
        row = finished(lm, lm.sequence(list(range(21)), 9, hooks={1: (tap := Tap())}))
        return row.reply, tap.states(len(row.cache))

    reply, states = written()
    monkeypatch.setattr(packed, "filler", lambda rows, like: 5)
    filled_reply, filled_states = written()
    assert filled_reply == reply
    torch.testing.assert_close(filled_states, states, rtol=1e-3, atol=1e-3)


def test_products_in_bfloat16_come_in_few_shapes():
    shapes = {rows + packed.filler(rows, torch.empty(0).bfloat16()) for rows in range(1, 513)}
    assert len(shapes) <= 24
    assert packed.filler(7, torch.empty(0)) == 0


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="needs bfloat16")
@pytest.mark.parametrize("tied", [False, True])
def test_a_model_shrunk_in_bfloat16_gives_the_same_logits_and_spoils_no_file(tied, tmp_path):
    shape = {"hidden_size": 128, "intermediate_size": 128}  # matrices of several pages
    model = tiny_model("qwen2", **shape)
    model.config.tie_word_embeddings = tied
    model.tie_weights()
    model.bfloat16().save_pretrained(tmp_path)

    def logits(lm):
        return lm.network([Segment(list(range(40)), KVCache(), 40)])

    def loaded(dtype):
        return load_model(tmp_path, tokenizer=tiny_tokenizer(), dtype=dtype, frozen=False)

    exact, plain = logits(loaded("float32")), logits(loaded("bfloat16"))
    # The weights of one are in the mapped file, and those of the other on the heap.
    for lm in (loaded("bfloat16"), LanguageModel(model, tiny_tokenizer())):
        lm.shrink()
        assert isinstance(lm.model.model.layers[0].mlp.up_proj, packed.PackedLinear)
        assert (logits(lm) - exact).abs().mean() < 2 * (plain - exact).abs().mean()
    assert torch.equal(logits(loaded("float32")), exact)


def test_an_heir_goes_on_in_place_and_a_stranger_gets_nothing():
    lm, prompt = LanguageModel(tiny_model(), tiny_tokenizer()), list(range(30))
    read, other = prefill(lm, prompt), prefill(lm, prompt[::-1])
    address = read.layers[0][0].data_ptr()
    row = lm.sequence([*prompt[:25], 7, 8], 5, after=read)
    for cache in (read, other):
        cache.hand_over(row.cache)
        assert not cache.tokens and not cache.layers
    assert finished(lm, row).reply == generate(lm.model, row.prompt, 5)
    assert row.cache.layers[0][0].data_ptr() == address


def test_a_short_row_does_not_keep_a_long_prompts_memory():
    lm = LanguageModel(tiny_model(), tiny_tokenizer())
    read = prefill(lm, list(range(250)))
    read.hand_over((row := lm.sequence([0, 1, 2, 7], 5, after=read)).cache)
    assert finished(lm, row).cache.layers[0][0].shape[2] < 50


def test_a_callers_model_in_bfloat16_is_left_whole():
    model = tiny_model(hidden_size=128, intermediate_size=128).bfloat16()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    RobustLLM(model, tokenizer=tiny_tokenizer(), method="plain", max_tokens=2).chat("Hi")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP")
def test_a_forked_worker_does_not_wait_on_its_parents_threads():
    script = (
        "import os, signal, torch; torch.set_num_threads(2); torch.ones(10**6).exp()\n"
        "if os.fork(): os._exit(bool(os.wait()[1]))\n"
        "from robust_rag.runtime.linux import dismiss_workers; signal.alarm(20); dismiss_workers()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP")
def test_a_caller_gives_up_its_workers_and_can_compute_again():
    def caller():
        torch.set_num_threads(2)
        torch.ones(10**6).exp()
        before = len(list(Path("/proc/self/task").iterdir()))
        dismiss_workers()
        deadline = time.monotonic() + 10  # a joined thread is listed for a moment longer
        while len(list(Path("/proc/self/task").iterdir())) >= before:
            assert time.monotonic() < deadline
        return float(torch.ones(10**6).sum())

    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(caller).result() == 10**6
    finally:
        torch.set_num_threads(threads)
