"""The model card in an adapter folder."""

from robust_rag.adapters.store import AdapterConfig
from robust_rag.data.sources import SOURCES
from robust_rag.train.recipe import Recipe


def model_card(config: AdapterConfig, recipe: Recipe, figures: str) -> str:
    data = "\n".join(map(_credit, recipe.data))
    return f"""---
library_name: robust-rag
---

# Grft weights for {config.base_model}

A gate and a rank-{config.rank} edit of layer {config.layer}. Load them with
`RobustLLM("{config.base_model}", adapter=THIS_FOLDER)`. `robust_rag_config.json` holds the recipe.

## Training data

{data}

## Held-out figures

{figures}
"""


def _credit(name: str) -> str:
    source = SOURCES.get(name)
    if source is None:
        return f"- `{name}`"
    caution = " Its licence may forbid sharing these weights." if source.measure_only else ""
    return f"- `{name}`: {source.credit.rstrip('.')}. Licence: {source.licence}.{caution}"
