"""One side of `retrieval.py hybrid`: a process that searches an index when it is told to.

It uses only what every release has, so PYTHONPATH may point at an earlier one. Each line of its
input is a question with its vector, and each line of its output is what that search cost.
"""

import json
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robust_rag.retrieval.dense import Encoder, Vectors
from robust_rag.retrieval.folder import read_config
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER
from robust_rag.retrieval.index import Index


class GivenVectors:
    """Gives the vector that it is handed, after running the real model if it has one."""

    name = "random"

    def __init__(self, folder: Path) -> None:
        self.probe = np.array([read_config(folder).embedder.probe_vector], np.float32)
        self.query = self.probe
        self.model: Encoder | None = None

    def queries(self, texts: Sequence[str]) -> Vectors:
        if self.model:
            self.model.queries(texts)
        return self.query

    def documents(self, _: Sequence[str]) -> Vectors:
        return self.probe

    def fits(self, texts: Sequence[str]) -> list[bool]:
        return [True] * len(texts)


def peak_megabytes() -> float:
    """This process's own. `getrusage` would count its parent's too."""
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) * 1024 / 1e6


def serve(folder: Path) -> None:
    embedder = GivenVectors(folder)
    index = Index(folder, embedder=embedder)
    for line in sys.stdin:
        question, vector, with_model = json.loads(line)
        embedder.query = np.array([vector], np.float32)
        if with_model and not embedder.model:
            embedder.model = Encoder(DEFAULT_EMBEDDER)
        cpu, clock = time.process_time(), time.perf_counter()
        index.search(question)
        cpu, clock = time.process_time() - cpu, time.perf_counter() - clock
        print(json.dumps([cpu, clock, peak_megabytes()]), flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
