"""The model card in an adapter folder."""

from robust_rag.adapters.folder import BaseConfig
from robust_rag.data.sources import SOURCES

_TITLES = {"grft": "Grft", "lora": "LoRA", "full": "Fine-tuned"}


def model_card(config: BaseConfig, summary: str, figures: str) -> str:
    data = "\n".join(map(_credit, config.recipe["data"]))
    method = "" if config.kind == "grft" else ', method="plain"'
    return f"""---
library_name: robust-rag
---

# {_TITLES[config.kind]} weights for {config.base_model}

{summary} Load them with
`RobustLLM("{config.base_model}", adapter=THIS_FOLDER{method})`.
`robust_rag_config.json` holds the recipe.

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
