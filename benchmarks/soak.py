"""Mixed requests from 16 threads and 16 tasks, a tenth of them cancelled or malformed.

    pip install ".[bench]"
    python benchmarks/soak.py [--requests 2000] [--gguf FILE --llama-server PROGRAM]

Every request's passage holds a number of its own. It exits with 1 if a call hangs, if a reply holds
another request's number or passage, or if memory grows after the first quarter. With a GGUF file,
half of the requests go to a server, which is killed and started again half-way.
"""

import asyncio
import atexit
import os
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import typer
from serving_sides import LlamaServer

from robust_rag import Answer, RobustLLM
from robust_rag.errors import InputError, ReplyTimeoutError, ServerError
from robust_rag.generators.server_errors import BadRequestError

_CALLERS = 16  # of each sort
_PATIENCE = 600  # seconds, after which a call counts as hung
_OUTAGE = 10  # seconds
_GROWTH = 1.05
_GOOD = ("answer", "chat", "stream")
_BAD = ("left", "late", "malformed")


class Soak:
    def __init__(self, llms: Sequence[RobustLLM], requests: int, watch: Callable[[], None]) -> None:
        rng = random.Random(0)
        kinds = [rng.choice(_BAD if at % 10 == 9 else _GOOD) for at in range(requests)]
        self._llms, self._watch, self._lock = llms, watch, threading.Lock()
        # Far apart, so that a miscopied digit is not another request's number.
        numbers = rng.sample(range(10**8, 10**9), requests)
        self._todo, self._kinds = (
            zip(numbers, kinds, strict=True),
            dict(zip(numbers, kinds, strict=True)),
        )
        self.outcomes: Counter[str] = Counter()
        self.server_is_down = False

    async def run(self) -> None:
        with ThreadPoolExecutor(_CALLERS) as pool:
            threads = [asyncio.wrap_future(pool.submit(self._thread)) for _ in range(_CALLERS)]
            await asyncio.gather(*threads, *(self._task() for _ in range(_CALLERS)))

    def _thread(self) -> None:
        for number, kind in self._requests():
            call, llm = _call(number, kind), self._llms[number % len(self._llms)]
            try:
                if kind == "left":
                    stream = llm.stream(**call)
                    next(stream)
                    stream.close()
                    self._note("left")
                elif kind == "stream":
                    *_, last = chunks = list(llm.stream(**call))
                    self._check(number, last.answer, "".join(chunk.text for chunk in chunks))
                else:
                    self._check(number, llm.chat(**call))
            except Exception as error:
                self._failed(kind, error)

    async def _task(self) -> None:
        for number, kind in self._requests():
            call, llm = _call(number, kind), self._llms[number % len(self._llms)]
            try:
                if kind == "left":
                    task = asyncio.ensure_future(llm.achat(**call))
                    await asyncio.sleep(number % 7 / 100)
                    task.cancel()
                    await asyncio.gather(task, return_exceptions=True)
                    self._note("left")
                elif kind == "stream":
                    *_, last = chunks = [chunk async for chunk in llm.astream(**call)]
                    self._check(number, last.answer, "".join(chunk.text for chunk in chunks))
                else:
                    self._check(number, await llm.achat(**call))
            except Exception as error:
                self._failed(kind, error)

    def _requests(self) -> Iterator[tuple[int, str]]:
        while True:
            with self._lock:
                request = next(self._todo, None)
            if request is None:
                return
            yield request

    def _check(self, number: int, answer: Answer | None, streamed: str | None = None) -> None:
        assert answer
        [passage] = answer.passages
        found = {int(n) for n in re.findall(r"\d{9}", answer.text)} & self._kinds.keys()
        own = found <= {number} and str(number) in passage.text and self._kinds[number] in _GOOD
        outcome = "answered with its number" if found else "answered without a number"
        self._note(outcome if own and streamed in (None, answer.text) else "WRONG")

    def _failed(self, kind: str, error: Exception) -> None:
        if isinstance(error, ServerError) and self.server_is_down:
            return self._note("told that the server is down")
        refusals = (InputError, BadRequestError)  # a server judges a schema itself
        expected = {"late": ReplyTimeoutError, "malformed": refusals}.get(kind, ())
        self._note(kind if isinstance(error, expected) else f"WRONG: {error!r}")

    def _note(self, outcome: str) -> None:
        with self._lock:
            self.outcomes[outcome] += 1
            self._watch()


def _call(number: int, kind: str) -> dict:
    # Few questions, so that callers share what is cached of memory, and could be confused by it.
    thing = ("door", "safe", "gate", "locker", "alarm")[number % 5]
    question, passage = f"What is the {thing} code?", f"The {thing} code is {number}."
    call = {"messages": question, "context": [passage], "timeout": _PATIENCE}
    call["scope"] = (None, "one", "other")[number % 3]
    malformed = [{"messages": " "}, {"context": [7]}, {"max_tokens": 0}, {"schema": {"type": "x"}}]
    return call | {
        "chat": {"messages": f"Context: {passage}\nQuestion: {question}", "context": None},
        "late": {"timeout": 1e-6},
        "malformed": malformed[number // 10 % 4],
    }.get(kind, {})


def main(
    requests: int = 2000,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    gguf: Path | None = None,
    llama_server: Path = Path("llama-server"),
) -> None:
    import psutil
    from tqdm import tqdm

    process, sizes = psutil.Process(), []
    # With notices, a quote would take the place of a crossed reply, and hide it.
    make = partial(RobustLLM, max_tokens=16, notices=None)
    llms = [make(model).load()]
    if gguf:
        server = LlamaServer(llama_server, gguf)
        atexit.register(server.close)
        llms.append(make(gguf.stem, base_url=server.url).load())
    bar = tqdm(total=requests, mininterval=5)

    def restart() -> None:
        soak.server_is_down = True
        server.close()
        time.sleep(_OUTAGE)
        server.open()
        time.sleep(_OUTAGE)  # for the calls that were cut off to end
        soak.server_is_down = False

    def hung() -> None:
        print(f"No call has ended for {_PATIENCE} s.", flush=True)
        if gguf:
            server.close()
        os._exit(1)

    def watch() -> None:
        sizes.append(process.memory_info().rss / 1e9)
        bar.update()
        if gguf and len(sizes) == requests // 2:
            threading.Thread(target=restart).start()

    async def guarded() -> None:
        running = asyncio.ensure_future(soak.run())
        while not running.done():
            before = len(sizes)
            await asyncio.wait([running], timeout=_PATIENCE)
            if len(sizes) == before and not running.done():
                hung()
        running.result()

    soak = Soak(llms, requests, watch)
    asyncio.run(guarded())
    quarters = [median(sizes[i * requests // 4 : (i + 1) * requests // 4]) for i in range(4)]
    print(dict(soak.outcomes))
    print("Median GB, by quarter:", ", ".join(f"{size:.3f}" for size in quarters))
    wrong = any(outcome.startswith("WRONG") for outcome in soak.outcomes)
    raise typer.Exit(wrong or quarters[-1] > _GROWTH * quarters[1])


if __name__ == "__main__":
    typer.run(main)
