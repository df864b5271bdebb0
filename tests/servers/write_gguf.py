"""Write SmolLM2-360M-Instruct as an 8-bit GGUF file: `python write_gguf.py FILE`."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0  # conda-forge's llama.cpp is slow in bfloat16


def fetch(name):
    return Path(hf_hub_download(MODEL, name, revision=REVISION))


def fetch_json(name):
    return json.loads(fetch(name).read_bytes())


def add_architecture(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for add, key in (
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
    ):
        add(config[key])


def add_tokenizer(writer):
    tokenizer = fetch_json("tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    # This adds the merges, the special tokens' ids and the chat template.
    folder = fetch("tokenizer_config.json").parent
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    writer.add_add_bos_token(False)


def interleaved(rows, head_size):
    """RoPE pairs row i of a head with row i + half in transformers, and with i + 1 in llama.cpp."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    starts = np.arange(0, len(rows), head_size)
    return rows[(starts[:, None] + within_head).ravel()]


def add_weights(writer, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for key, tensor in load_file(fetch("model.safetensors")).items():
        name = names[key.removesuffix(".weight")]
        values = tensor.float().numpy()
        if name.endswith(("attn_q", "attn_k")):
            values = interleaved(values, head_size)
        kind = QUANTIZATION if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)


def main(path):
    unfinished = path.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    config = fetch_json("config.json")
    add_architecture(writer, config)
    add_tokenizer(writer)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
