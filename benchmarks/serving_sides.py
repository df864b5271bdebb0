"""The classes that `serving.py` compares, behind one interface, and what is measured on each."""

import multiprocessing
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any

Arguments = tuple[str, str | None, int | None]
"""The model, the dtype and the most tokens in a reply. None leaves a side its own defaults."""


@dataclass(frozen=True)
class Side:
    stream: Callable[[str], Iterator[str]]
    batch: Callable[[Sequence[str]], object]
    verdicts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Reply:
    text: str
    first_token: float
    seconds: float


@dataclass(frozen=True)
class Figures:
    replies: list[Reply]
    peak_gb: float
    """Of the process, from its start to the end of those replies."""
    loaded_gb: float
    """Before them."""
    working_gb: float
    """The peak during them alone."""
    batch_seconds: float | None
    verdicts: list[str]
    """Of the replies, and then of the batch."""


def ours(model: str, dtype: str | None, max_tokens: int | None, **options: Any) -> Side:
    from langchain_robust_rag import RobustLLM

    verdicts: list[str] = []
    options |= {"dtype": dtype, "max_tokens": max_tokens} if dtype else {}
    llm = RobustLLM(model, on_verdict=lambda a: verdicts.append(a.verdict.value), **options).load()
    return Side(
        lambda prompt: (chunk.text for chunk in llm.stream(prompt)),
        lambda prompts: llm.batch(list(prompts), {"max_concurrency": len(prompts)}),
        verdicts,
    )


def chat_hugging_face(model: str, dtype: str | None, max_tokens: int | None) -> Side:
    from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline

    options: dict[str, Any] = {}
    if dtype:
        greedy = {"max_new_tokens": max_tokens, "do_sample": False, "return_full_text": False}
        options = {"model_kwargs": {"dtype": dtype}, "pipeline_kwargs": greedy}
    pipeline = HuggingFacePipeline.from_model_id(model, "text-generation", **options)
    llm = ChatHuggingFace(llm=pipeline)
    return Side(
        lambda prompt: (chunk.text for chunk in llm.stream(prompt)),
        lambda prompts: llm.batch(list(prompts), {"max_concurrency": len(prompts)}),
    )


def hugging_face_llm(model: str, dtype: str | None, max_tokens: int | None) -> Side:
    from llama_index.core.llms import ChatMessage
    from llama_index.llms.huggingface import HuggingFaceLLM

    options: dict[str, Any] = {}
    if dtype:
        options = {"model_kwargs": {"dtype": dtype}, "max_new_tokens": max_tokens}
    llm = HuggingFaceLLM(model_name=model, tokenizer_name=model, is_chat_model=True, **options)

    def batch(prompts: Sequence[str]) -> object:
        """It has none of its own, so these are concurrent callers."""
        with ThreadPoolExecutor(len(prompts)) as pool:
            return list(pool.map(lambda prompt: llm.chat([ChatMessage(prompt)]), prompts))

    return Side(
        lambda prompt: (
            response.delta or "" for response in llm.stream_chat([ChatMessage(prompt)])
        ),
        batch,
    )


class Subject:
    """One class, in a process of its own."""

    def __init__(self, make: Callable[..., Side], arguments: Arguments) -> None:
        self._side = make(*arguments)
        list(self._side.stream("Say yes."))  # the first call sets libraries up
        self._side.verdicts.clear()
        self._loading, self._loaded = _memory("VmHWM"), _memory("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak anew
        self._replies: list[Reply] = []

    def ask(self, prompt: str) -> None:
        self._replies.append(_reply(self._side, prompt))

    def finish(self, together: Sequence[str]) -> Figures:
        working, started = _memory("VmHWM"), time.perf_counter()
        if together:
            self._side.batch(together)
        seconds = time.perf_counter() - started if together else None
        peak = max(self._loading, working)
        return Figures(self._replies, peak, self._loaded, working, seconds, self._side.verdicts)


class _Host(BaseManager):
    pass


_Host.register("Subject", Subject)


def measure(
    sides: Mapping[str, Callable[..., Side]],
    arguments: Arguments,
    prompts: Sequence[str],
    together: Sequence[str] = (),
) -> dict[str, Figures]:
    """The sides take turns at each prompt, since a machine's speed drifts."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        subjects = {
            name: stack.enter_context(_Host(ctx=spawn)).Subject(make, arguments)
            for name, make in sides.items()
        }
        for prompt in prompts:
            for subject in subjects.values():
                subject.ask(prompt)
        return {name: subject.finish(together) for name, subject in subjects.items()}


def _reply(side: Side, prompt: str) -> Reply:
    """An empty piece counts, since the peers' streamer holds a token's text until its word ends."""
    started = time.perf_counter()
    pieces = [(piece, time.perf_counter() - started) for piece in side.stream(prompt)]
    return Reply("".join(piece for piece, _ in pieces), pieces[0][1], time.perf_counter() - started)


def _memory(name: str) -> float:
    return (
        int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
    )
