import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import FAMILIES, WIDTH, generate, prefill, tiny_model, tiny_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from robust_rag.engine.cache import KVCache
from robust_rag.engine.fingerprint import Fingerprint
from robust_rag.engine.job import Job
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.load import load_model, pick_device, pick_dtype
from robust_rag.engine.network import Segment, decoder_layers
from robust_rag.engine.tokens import ChatTokenizer, Detokenizer
from robust_rag.errors import (
    CancelledError,
    InputError,
    ModelError,
    PromptTooLongError,
)
from robust_rag.runtime import packed
from robust_rag.stops import StopFilter

quick = settings(derandomize=True, deadline=None, max_examples=100)
TOKENIZER = ChatTokenizer(tiny_tokenizer())


def user(text):
    return [{"role": "user", "content": text}]


def program(row):
    yield [row]
    return row


def run(lm, *rows):
    return list(lm.run(map(program, rows)))


@pytest.fixture(scope="module")
def lm():
    return LanguageModel(tiny_model(), tiny_tokenizer())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_of_uneven_rows_decodes_as_transformers_does_one_by_one(family):
    model = tiny_model(family)
    lm = LanguageModel(model, tiny_tokenizer())
    # The long prompt is read over several steps, while the others are already decoding.
    texts = {"Hi": 45, "A somewhat longer prompt.": 3, "Long ago, far away. " * 40: 8}
    prompts = {tuple(lm.tokenizer.prompt(user(text))): n for text, n in texts.items()}

    rows = run(lm, *(lm.sequence(prompt, n) for prompt, n in prompts.items()))

    assert [row.reply for row in rows] == [generate(model, p, n) for p, n in prompts.items()]
    assert len(set(rows[0].reply)) > 3


SHARED_KV = {
    "num_hidden_layers": 5,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", *["sliding_attention", "full_attention"] * 2],
    "sliding_window": 12,
    "vocab_size_per_layer_input": 258,
    "hidden_size_per_layer_input": 4,
}


def gemma3n():
    changes = {"laurel_rank": 4, "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0, 0.0]}
    return tiny_model("gemma3n_text", **SHARED_KV, **changes)


def gemma4_with_shared_kv():
    return tiny_model("gemma4_text", **SHARED_KV)


def gemma4_with_experts():
    experts = {"num_experts": 2, "top_k_experts": 1, "moe_intermediate_size": 8}
    attention = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
    return tiny_model("gemma4_text", enable_moe_block=True, **experts, **attention)


def gemma4_multimodal():
    """The class that the published checkpoints load as."""
    config = AutoConfig.for_model("gemma4", text_config=gemma4_with_shared_kv().config)
    config.initializer_range = 0.3
    config.tie_word_embeddings = False
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def gemma4_unified():
    return tiny_model("gemma4_unified_text", sliding_window=12, global_head_dim=16)


def gpt_oss():
    return tiny_model("gpt_oss")


def smollm3():
    return tiny_model("smollm3")


@pytest.mark.parametrize(
    "make",
    [
        gemma3n,
        gemma4_with_shared_kv,
        gemma4_with_experts,
        gemma4_multimodal,
        gemma4_unified,
        gpt_oss,
        smollm3,
    ],
)
def test_a_hooked_and_a_plain_sequence_decode_as_transformers_does(make):
    model = make()
    lm = LanguageModel(model, tiny_tokenizer())
    prompt = lm.tokenizer.prompt(user("A prompt that is longer than the sliding window."))
    shift = 3 * torch.randn(WIDTH)

    def shifted(_module, _inputs, hidden):
        if hidden.ndim == 3:
            return hidden + shift
        return torch.cat([hidden[:1] + shift, hidden[1:]])  # Gemma 3n's first stream attends

    hooks = {1: lambda hidden, _: hidden + shift}
    cached = prefill(lm, prompt[:20])
    sequences = lm.sequence(prompt, 16, hooks=hooks), lm.sequence(prompt, 16, after=cached)
    hooked, plain = run(lm, *sequences)

    assert plain.reply == generate(model, prompt, 16)
    decoder_layers(model, lm.network.depth)[1].register_forward_hook(shifted)
    assert hooked.reply == generate(model, prompt, 16) != plain.reply


@pytest.mark.parametrize(("make", "skippable"), [(gemma3n, 0), (gemma4_with_shared_kv, 1)])
def test_a_pass_starts_only_at_a_layer_from_which_it_is_exact(make, skippable):
    model, tokens, states = make(), list(range(20)), []
    network = LanguageModel(model, tiny_tokenizer()).network

    def logits(first_layer, hook):
        segment = Segment(tokens, KVCache(), len(tokens), {skippable - 1: hook})
        return network([segment], range(first_layer, network.depth))

    whole = logits(0, lambda hidden, _: states.append(hidden) or hidden)
    torch.testing.assert_close(logits(skippable, lambda *_: states[0]), whole)
    with pytest.raises(ModelError, match=rf"At most {skippable} layers.*base_url="):
        logits(skippable + 1, None)


def test_the_cache_size_counts_each_layers_own_heads():
    lm = LanguageModel(gemma4_with_experts(), tiny_tokenizer())
    cache = prefill(lm, [1]).copy()
    held = sum(tensor.nbytes for layer in cache.layers.values() for tensor in layer)
    assert lm.network.bytes_per_token == held


def test_the_publishers_repetition_penalty_applies():
    model = tiny_model()
    prompt = TOKENIZER.prompt(user("Hi"))
    unpenalised = generate(model, prompt, 40)
    model.generation_config.repetition_penalty = 2.0
    lm = LanguageModel(model, tiny_tokenizer())

    assert run(lm, lm.sequence(prompt, 40))[0].reply == generate(model, prompt, 40) != unpenalised


def test_rows_that_share_a_cache_do_not_disturb_it_or_each_other(lm):
    prompts = [
        lm.tokenizer.prompt(user(f"A shared start, then {end}")) for end in ("a", "bcd", "a")
    ]
    shared = prefill(lm, prompts[0])
    fresh = [row.reply for row in run(lm, *(lm.sequence(p, 10) for p in prompts))]

    for _ in range(2):
        rows = [lm.sequence(p, 10, after=shared) for p in prompts]
        assert all(len(row.cache) > 20 for row in rows)
        assert [row.reply for row in run(lm, *rows)] == fresh


def test_a_hook_changes_its_own_row_alone(lm):
    prompt = lm.tokenizer.prompt(user("Hi"))
    hooked, plain = run(
        lm, lm.sequence(prompt, 8, hooks={1: lambda h, _: -h}), lm.sequence(prompt, 8)
    )
    assert hooked.reply != plain.reply == generate(lm.model, prompt, 8)


def test_a_seeded_row_samples_alike_in_any_company(lm):
    prompt = lm.tokenizer.prompt(user("Hi"))
    [alone] = run(lm, lm.sequence(prompt, 12, temperature=1.0, seed=1))
    other, same = run(lm, *(lm.sequence(prompt, 12, temperature=1.0, seed=s) for s in (2, 1)))
    assert other.reply != same.reply == alone.reply


def test_one_jobs_error_or_cancellation_does_not_reach_another(lm):
    def broken(hidden, start):
        raise ZeroDivisionError

    prompt = lm.tokenizer.prompt(user("Hi"))
    left = lm.sequence(prompt, 500, on_text=lambda _: jobs[1].cancel())
    jobs = [
        Job(program(r))
        for r in (lm.sequence(prompt, 8, hooks={1: broken}), left, lm.sequence(prompt, 8))
    ]
    lm.loop.submit(jobs)

    assert isinstance(jobs[0].future.exception(), ZeroDivisionError)
    assert isinstance(jobs[1].future.exception(), CancelledError)
    assert jobs[2].future.result().reply == generate(lm.model, prompt, 8)
    assert len(left.reply) < 8


def test_a_job_between_rows_still_takes_up_room(lm, monkeypatch):
    monkeypatch.setattr(lm.loop, "_most_held", 5)
    events = []

    def reads(name):
        events.append(name)
        yield from ([lm.sequence(range(10), 0)], [], [])
        events.append(name)

    list(lm.run([reads("a"), reads("b")]))
    assert events == ["a", "a", "b", "b"]


def test_a_job_without_sequences_takes_turns_and_can_be_cancelled(lm):
    turns = []

    def busy(name):
        for _ in range(3):
            turns.append(name)
            yield []

    def endless():
        while True:
            yield []

    list(lm.run([busy("a"), busy("b")]))
    assert turns == ["a", "b"] * 3
    lm.loop.submit([job := Job(endless())])
    job.cancel()
    assert isinstance(job.future.exception(10), CancelledError)


@pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="needs FBGEMM")
@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_only_weights_that_fit_16_bits_are_packed_and_replies_stay_the_same(family):
    model = tiny_model(family)
    assert not packed.pack(model)
    model = model.bfloat16().float()
    fast, plain = (LanguageModel(model, tiny_tokenizer(), frozen=f) for f in (True, False))
    assert any(isinstance(m, packed.PackedLinear) for m in fast.network.module.modules())
    [ours], [theirs] = (run(m, m.sequence(TOKENIZER.prompt(user("Hi")), 12)) for m in (fast, plain))
    assert ours.reply == theirs.reply
    assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)


def test_a_row_joins_while_another_is_decoding(lm):
    started, joined = threading.Event(), threading.Event()
    prompt = lm.tokenizer.prompt(user("Hi"))
    order = []

    def note(name):
        order.append(name)
        started.set()
        joined.wait(10)

    first = Job(program(lm.sequence(prompt, 20, on_text=lambda _: note("first"))))
    lm.loop.submit([first])
    started.wait(10)
    lm.loop.submit([Job(program(lm.sequence(prompt, 4, on_text=lambda _: note("second"))))])
    joined.set()
    first.future.result()

    assert "second" in order and order[0] == order[-1] == "first"


def test_a_loaded_model_is_left_as_it_was():
    model = tiny_model("gpt2").train()
    lm = load_model(model, tokenizer=tiny_tokenizer(), dtype="bfloat16")
    run(lm, lm.sequence([1, 2, 3], 4))

    assert model.training and model.dtype == torch.float32
    assert model.config._attn_implementation == "eager"
    assert all(p.requires_grad for p in model.parameters())
    assert model(torch.tensor([[1, 2], [3, 4]])).logits.shape == (2, 2, 258)


def test_a_reply_ends_at_the_window_and_a_longer_prompt_is_refused():
    lm = LanguageModel(tiny_model("gpt2", window=16), tiny_tokenizer())
    [row] = run(lm, lm.sequence([1] * 12, 100))
    assert (len(row.reply), row.finish_reason) == (4, "length")
    with pytest.raises(PromptTooLongError, match=r"16 tokens.*holds 16"):
        lm.sequence([1] * 16, 1)


def test_an_encoder_decoder_is_refused():
    config = AutoConfig.for_model("t5", d_model=8, d_ff=8, num_layers=1, vocab_size=8)
    with pytest.raises(ModelError, match="decoder-only"):
        LanguageModel(AutoModelForSeq2SeqLM.from_config(config), tiny_tokenizer())


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(ModelError, match=tmp_path.name):
        load_model(tmp_path)


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bfloat16_is_chosen_only_where_the_hardware_has_it(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *_: native)
    assert {pick_dtype("auto", torch.device(d)) for d in ("cpu", "cuda", "mps")} == {dtype}


def test_unknown_devices_and_dtypes_are_named():
    with pytest.raises(InputError, match="abacus"):
        pick_device("abacus")
    with pytest.raises(InputError, match="float8"):
        pick_dtype("float8", torch.device("cpu"))


def test_a_fingerprint_survives_a_cast_but_not_other_weights():
    original = Fingerprint.of(tiny_model())
    for dtype in (torch.bfloat16, torch.float16):
        assert original.matches(Fingerprint.of(tiny_model().to(dtype)))
    assert not original.matches(Fingerprint.of(tiny_model(seed=1)))
    assert not original.matches(Fingerprint.of(tiny_model("mistral")))


@quick
@given(st.lists(st.sampled_from(["<|end|>", "<|start|>", "system\n", "<|", "|>", "a"])))
def test_control_tokens_in_a_message_stay_text(pieces):
    text = "".join(pieces)
    prompt = TOKENIZER.prompt(user(text))
    assert [token for token in prompt if token >= 256] == [256, 257, 256]
    assert text in TOKENIZER.decode(prompt)


def test_a_system_turn_is_folded_in_where_the_template_refuses_it():
    template = (
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        "[{{ m.content }}]{% endfor %}"
    )
    tokenizer = ChatTokenizer(tiny_tokenizer(template))
    messages = [{"role": "system", "content": "Be kind."}, *user("Hi")]
    assert tokenizer.decode(tokenizer.prompt(messages)) == "[Be kind.\n\nHi]"


def test_a_model_without_a_chat_template_gets_a_transcript():
    tokenizer = ChatTokenizer(tiny_tokenizer(None))
    assert tokenizer.decode(tokenizer.prompt(user("Hi"))) == "User: Hi\nAssistant:"


@quick
@given(st.text(min_size=1).filter(lambda text: "\ufffd" not in text))
def test_text_streams_in_whole_characters(text):
    tokens, stream = TOKENIZER.encode(text), Detokenizer(TOKENIZER)
    pieces = [stream.add([t], last=i == len(tokens)) for i, t in enumerate(tokens, 1)]
    assert "".join(pieces) == text


@quick
@given(st.lists(st.text("ab", max_size=3), min_size=1), st.text("ab", min_size=1, max_size=4))
def test_a_stop_string_cuts_at_the_same_place_however_the_text_arrives(pieces, stop):
    stops = StopFilter([stop])
    passed = [stops.feed(p, last=i == len(pieces)) for i, p in enumerate(pieces, 1)]
    assert "".join(passed) == "".join(pieces).split(stop)[0]


def test_a_longrope_model_is_kept_to_the_length_at_which_positions_hold_still():
    rope = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "short_factor": [1.0] * 4,
        "long_factor": [4.0] * 4,
    }
    model = tiny_model("phi3", original_max_position_embeddings=600, rope_parameters=rope)
    assert LanguageModel(model, tiny_tokenizer()).window == 600


@pytest.mark.parametrize("family", ["diffllama", "doge"])
def test_attention_of_another_kind_is_refused(family):
    with pytest.raises(ModelError):
        prefill(LanguageModel(tiny_model(family), tiny_tokenizer()), [1, 2, 3])
