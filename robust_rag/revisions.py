"""The commit on the Hub of each model that we choose.

Calibrations and bundled weights were fitted to these very files, so a change upstream must not
reach users unasked. A new pin calls for fitting them again.
"""

import os
from pathlib import Path

PINNED = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    "HuggingFaceTB/SmolLM3-3B": "fcdab600285a1a9288ed2b08a38e2499bb9cca79",
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli": "6f5cf0a2b59cabb106aca4c287eed12e357e90eb",
    "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7": (
        "b5113eb38ab63efdd7f280f8c144ea8b13f978ce"
    ),
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1": "1427fd652930e4ba29e8149678df786c240d8825",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "deepset/roberta-base-squad2": "adc3b06f79f797d1c575d5479d6f5efe54a9e3b4",
    "intfloat/e5-small-v2": "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}


def revision_for(model: str | os.PathLike[str], wanted: str | None = None) -> str | None:
    """The revision to load: the wanted one, or else our pin. None is the main branch."""
    return wanted or PINNED.get(os.fspath(model))


def loaded_commit(
    model: str | os.PathLike[str], wanted: str | None = None, cache_dir: str | None = None
) -> str | None:
    """The commit that loading the model has just used, read from the cache. None for a folder."""
    from huggingface_hub import try_to_load_from_cache  # slow to import

    if Path(model).exists():
        return None
    revision = revision_for(model, wanted)
    try:
        config = try_to_load_from_cache(os.fspath(model), "config.json", cache_dir, revision)
    except ValueError:  # the name is no Hub id
        return None
    return Path(config).parent.name if isinstance(config, str) else None
