"""Fuzz the prompt reader for text that takes more than linear time.

    python benchmarks/prompt_reader.py [--units 200]

Each text repeats a random unit, made of pieces that the reader looks for. It is read at two sizes,
as context, as a question and as instructions. It exits with 1 if a time grows too fast.
"""

import random
import time
from contextlib import suppress

import typer

from robust_rag.errors import InputError
from robust_rag.prompts import read
from robust_rag.request import Request

_PIECES = [
    *" \n\ta-'\"?.:,[]()<>#*`",
    *(
        "<doc ",
        "<context>",
        "</context>",
        "the ",
        "A) ",
        "you,\n",
        "Q: a?\n",
        "Context:\n",
        "---\n",
    ),
    *("These notes:\n", "Document(", "page_content='", "Source 1:", "url: a\n", "Human: ", "JSON "),
    *("é-", "“a. ", "«", "東。", "> "),
]
_SMALL, _TIMES = 4_000, 8
_MOST = 3 * _TIMES  # a square would give 64


def seconds(unit: str, size: int) -> float:
    text, asked = unit * (size // len(unit)), "Who wrote Emma?"
    system = {"role": "system", "content": f"Use the context.\n{text}\nContext: Austen did."}
    requests = [
        Request(f"Use the context.\n\n{text}\n\nQuestion: {asked}\nHelpful Answer:"),
        Request(f"Context:\n[Document({text})]\n\nQuestion: Who {text}?"),
        Request([system, {"role": "user", "content": asked}]),
        Request(f"Context:\n{text}\n\n{asked}", context=text, question=asked),
    ]
    started = time.process_time()
    for request in requests:
        with suppress(InputError):
            read(request)
    return time.process_time() - started


def main(units: int = 200, seed: int = 0) -> None:
    rng = random.Random(seed)
    mixed = ("".join(rng.choices(_PIECES, k=rng.randint(2, 4))) for _ in range(units))
    growth = {
        # A millisecond is added, since less cannot be timed.
        unit: seconds(unit, _SMALL * _TIMES) / (seconds(unit, _SMALL) + 1e-3)
        for unit in (*_PIECES, *mixed)
    }
    for unit in sorted(growth, key=growth.__getitem__)[-3:]:
        print(f"{unit!r}: {growth[unit]:.1f} times the time, for {_TIMES} times the text")
    raise typer.Exit(max(growth.values()) > _MOST)


if __name__ == "__main__":
    typer.run(main)
