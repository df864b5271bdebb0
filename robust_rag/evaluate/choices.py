"""The methods by name, and the weights that each is given. This module is quick to import."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robust_rag.errors import InputError

UNTRAINED = ("plain", "closed-book", "system-prompt", "icl", "cot", "astute", "cad", "ck-plug")
TUNED = ("lora", "full")
GATES = {
    "grft-no-gate": "none",
    "grft-no-gate-loss": "unsupervised",
    "grft": "supervised",
    "grft-requery": "supervised",
    "robust": "supervised",
}
"""The methods that run on Grft weights, with the recipe's `gate` that each needs."""
RL = ("rl", "rl-robust")
"""RL weights alone, and under the judge with the Grft weights that are bundled for their base."""
NAMES = (*UNTRAINED, *TUNED, *GATES, *RL)
NONE = "none"
"""In place of weights: "robust" as it runs on a model that has none."""
DEFAULT = "plain,grft,grft-requery,robust"
ON_A_SERVER = ("plain", "closed-book", "system-prompt", "icl", "robust")
"""The others need the model's logits, its hidden states or its weights, or else prefill."""


@dataclass(frozen=True)
class Choice:
    name: str
    weights: str | None
    """A folder, a Hub id, "auto" or `NONE`; None for a method that has none."""
    label: str


def parse(text: str, adapter: str = "auto") -> list[Choice]:
    """From text such as "robust,lora=DIR". Plain RAG comes first, named or not, as the peer."""
    items = ["plain", *(item.strip() for item in text.split(",") if item.strip())]
    pairs = list(dict.fromkeys(_pair(item, adapter) for item in items))

    def label(name: str, weights: str | None) -> str:
        rivals = [w or "" for n, w in pairs if n == name and w != weights]
        folder = Path(weights or "").name
        shown = weights if folder in (Path(rival).name for rival in rivals) else folder
        return f"{name} ({shown})" if rivals else name

    return [Choice(name, weights, label(name, weights)) for name, weights in pairs]


def require_servable(chosen: Sequence[Choice]) -> None:
    for choice in chosen:
        if choice.name not in ON_A_SERVER or choice.weights not in (None, "auto", NONE):
            raise InputError(
                f"The method {choice.label} needs the model in this process. On a server, use "
                f"{', '.join(ON_A_SERVER)}, with no weights."
            )


def _pair(item: str, adapter: str) -> tuple[str, str | None]:
    name, _, weights = item.partition("=")
    if name not in NAMES:
        raise InputError(f"There is no method {name!r}. The methods are {', '.join(NAMES)}.")
    if name in UNTRAINED:
        if weights:
            raise InputError(f"The method {name} takes no weights.")
        return name, None
    if name in RL:
        return name, weights or "rl"
    if not weights and GATES.get(name) != "supervised":
        raise InputError(
            f"The method {name} needs weights: write {name}=DIR, after `{training(name)}`."
        )
    return name, weights or adapter


def training(name: str) -> str:
    """The command that makes a method's weights."""
    how = f"grft --set gate={GATES[name]}" if name in GATES else name.partition("-")[0]
    return f"python -m robust_rag.train {how} --out DIR"
