"""Whether torchao's int8 weights pay, on the prompts of `serving.py`.

pip install ".[langchain,bench]" torchao
python benchmarks/int8.py [--prompts 4]
"""

from functools import partial
from statistics import median

import typer
from serving import apart, make_prompts, usual_dtype
from serving_sides import Side, measure, ours

from robust_rag.settings import DEFAULT_MODEL


def quantised(kind: str, model: str, dtype: str, max_tokens: int) -> Side:
    from torchao import quantization
    from transformers import TorchAoConfig

    config = TorchAoConfig(getattr(quantization, kind)())
    return ours(model, dtype, max_tokens, model_kwargs={"quantization_config": config})


def main(model: str = DEFAULT_MODEL, prompts: int = 4) -> None:
    kinds = ("Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig")
    sides = {"": ours} | {kind: partial(quantised, kind) for kind in kinds}
    found = measure(sides, (model, apart(usual_dtype), 64), apart(make_prompts, prompts))
    plain = found.pop("")
    for kind, own in found.items():
        pairs = list(zip(own.replies, plain.replies, strict=True))
        print(
            f"{kind}: {median(a.seconds / b.seconds for a, b in pairs):.1f} times the time, "
            f"{own.peak_gb / plain.peak_gb:.2f} times the peak memory, "
            f"{sum(a.text == b.text for a, b in pairs)} of {prompts} texts the same."
        )


if __name__ == "__main__":
    typer.run(main)
