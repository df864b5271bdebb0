"""`dtype="int8"` beside the default dtype, on the prompts of `serving.py`.

pip install ".[langchain,bench]"
python benchmarks/int8.py [--model NAME] [--prompts 4]
"""

from statistics import median

import typer
from serving import apart, make_prompts, usual_dtype
from serving_sides import Side, measure, ours

from robust_rag.settings import DEFAULT_MODEL


def rounded(model: str, dtype: str, max_tokens: int) -> Side:
    return ours(model, "int8", max_tokens)


def main(model: str = DEFAULT_MODEL, prompts: int = 4) -> None:
    sides = {"default": ours, "int8": rounded}
    found = measure(sides, (model, apart(usual_dtype), 64), apart(make_prompts, prompts))
    default, own = found["default"], found["int8"]
    pairs = list(zip(own.replies, default.replies, strict=True))
    print(
        f"{median(a.seconds / b.seconds for a, b in pairs):.2f} times the time, "
        f"{own.peak_gb / default.peak_gb:.2f} times the peak memory, "
        f"{sum(a.text == b.text for a, b in pairs)} of {prompts} texts the same."
    )


if __name__ == "__main__":
    typer.run(main)
