"""Tiny random models, and a byte-level tokenizer with a chat template."""

import re
import zlib

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from robust_rag.adapters import store
from robust_rag.check.calibration import Calibration, Linear, Probe, Thresholds
from robust_rag.engine.fingerprint import Fingerprint
from robust_rag.grft import drafting

CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
ALWAYS_ANSWERS = Linear(bias=-5, weights={})
WIDTH, DEPTH = 32, 3
_SHAPE = {
    "hidden_size": WIDTH,
    "num_hidden_layers": DEPTH,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "intermediate_size": 48,
}
_MIXED = {"sliding_window": 12, "layer_types": ["sliding_attention"] * 2 + ["full_attention"]}
_PER_LAYER_INPUTS = {"vocab_size_per_layer_input": 258, "hidden_size_per_layer_input": 4}
FAMILIES = {
    "llama": _SHAPE,
    "qwen2": _SHAPE,
    "mistral": _SHAPE | {"sliding_window": 12},
    "gemma": _SHAPE,
    "gemma2": _SHAPE | _MIXED | {"attn_logit_softcapping": 1.0},
    "gemma3_text": _SHAPE | _MIXED,
    "gpt2": {"n_embd": WIDTH, "n_layer": DEPTH, "n_head": 4},
    "gpt_oss": _SHAPE | _MIXED | {"num_local_experts": 2, "num_experts_per_tok": 1},
    "smollm3": _SHAPE | {"no_rope_layers": [1, 0, 1]},
    "gemma4_text": _SHAPE | _MIXED | _PER_LAYER_INPUTS | {"global_head_dim": 16},
}


def tiny_tokenizer(chat_template=CHAT_TEMPLATE):
    """One token a byte, plus <|start|> and <|end|>."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|start|>", "<|end|>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", chat_template=chat_template
    )


def tiny_model(family="llama", *, seed=0, window=8192, **changes):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(
        family,
        vocab_size=258,
        max_position_embeddings=window,
        bos_token_id=256,
        eos_token_id=257,
        pad_token_id=257,
        initializer_range=0.3,  # large enough that replies depend on their prompts
        tie_word_embeddings=False,
        **FAMILIES.get(family, _SHAPE) | changes,
    )
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def generate(model, prompt, max_tokens):
    """transformers' own greedy reply, as tokens."""
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=max_tokens, do_sample=False)
    return tokens[0, len(prompt) :].tolist()


def prefill(lm, prompt):
    """The KV cache of a prompt."""

    def program():
        yield [sequence := lm.sequence(prompt, 0)]
        return sequence.cache

    [cache] = lm.run([program()])
    return cache


def tiny_adapter(model, *, gate_open=False):
    """A random edit, with a gate that ignores its input."""
    config = store.AdapterConfig(
        base_model="tiny",
        revision=None,
        fingerprint=Fingerprint.of(model),
        layer=1,
        rank=2,
        positions=5,
        calibration=store.GateInputs(
            state_features=drafting.STATES, scalar_features=drafting.SCALARS
        ),
        judge=tiny_calibration(no_answer=ALWAYS_ANSWERS),
        recipe={},
    )
    grft = store.blank_grft(config).requires_grad_(False)
    grft.gate.weight.zero_()
    grft.gate.bias.fill_(5.0 if gate_open else -5.0)
    return store.Adapter(config, grft)


def tiny_calibration(**changes):
    """Heads that each go by one plain feature. Memory is firm where its two wordings agree."""
    heads = {
        "passage_answers": Linear(bias=0, weights={"margin": 1}),
        "no_answer": Linear(bias=0, weights={"best_passage_logit": -1}),
        "memory_correct": Linear(bias=-2, weights={"wordings_agree": 4, "private": -9}),
        "conflict": Linear(bias=0, weights={"memory_correct_logit": 1}),
        "answer_correct": Linear(
            bias=-1, weights={"in_context": 2, "votes": 1, "memory_correct_logit": 0.5}
        ),
        "answer_correct_without_memory": Linear(bias=-1, weights={"in_context": 2, "votes": 1}),
    }
    cuts = {0: 99, 0.05: 0, 0.3: -3}
    curve = [
        Thresholds(rate=r, no_answer=max(c, 0), dispute=max(c, 0), conflict=c)
        for r, c in cuts.items()
    ]
    private = Probe(bias=-9, weights=[18, 0])
    return Calibration(reader="scripted", heads=heads | changes, private=private, curve=curve)


def bag_of_words(texts):
    """Stands in for the sentence encoder."""
    vectors = np.full((len(texts), 256), 1e-3, dtype=np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % 256] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
