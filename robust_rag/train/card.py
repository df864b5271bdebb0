"""The model card in an adapter folder."""

from robust_rag.adapters.folder import BaseConfig
from robust_rag.adapters.store import KINDS, AdapterConfig
from robust_rag.data.sources import SOURCES

_TITLES = {"grft": "Grft", "judge": "Judge", "lora": "LoRA", "full": "Fine-tuned"}


def model_card(config: BaseConfig, figures: str, summary: str = "") -> str:
    trained_on = () if config.kind == "judge" else config.recipe.get("data", ())
    names = dict.fromkeys([*trained_on, *(config.recipe.get("judge_data") or ())])
    data = "\n".join(map(_credit, names))
    if isinstance(config, AdapterConfig):
        summary = f"A gate and a rank-{config.rank} edit of layer {config.layer}. "
    if getattr(config, "judge", None):
        summary += f"The judge's calibration, which reads passages with {config.recipe['reader']}."
    judged = config.kind in KINDS or (config.by_rl and config.kind == "lora")
    method = "" if judged else ', method="plain"'
    return f"""---
library_name: robust-rag
---

# {"RL" if config.by_rl else _TITLES[config.kind]} weights for {config.base_model}

{summary.strip()} Load them with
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
