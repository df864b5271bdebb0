"""Forks while a call is at the place that its argument names. Both processes must then answer."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tiny import tiny_model, tiny_tokenizer

from robust_rag import RobustLLM
from robust_rag.errors import InputError

PATIENCE = 40  # seconds, after which a process that hangs is ended


def make(model, max_tokens=8):
    return RobustLLM(model, tokenizer=tiny_tokenizer(), method="plain", max_tokens=max_tokens)


def fork_and(in_child):
    if os.fork() == 0:
        signal.alarm(PATIENCE)
        in_child()
        sys.stdout.flush()
        os._exit(0)
    assert os.wait()[1] == 0


def fork_inside(llm, owner, name, expected):
    """The call waits in that method until the fork has begun."""
    arrived, forking = threading.Event(), threading.Event()
    method = getattr(owner, name)

    def held(*arguments, **options):
        if not arrived.is_set():
            arrived.set()
            forking.wait()
        return method(*arguments, **options)

    def answer():
        assert llm.chat("Hi").text == expected

    setattr(owner, name, held)
    os.register_at_fork(before=forking.set)
    sys.setswitchinterval(PATIENCE)  # so the call goes on only if the fork waits for it
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(answer)
        arrived.wait()
        fork_and(answer)
        running.result()
    answer()


def fork_in_stream(llm, expected):
    llm._loaded.generator.model.end_tokens.clear()
    whole = llm.chat("Hi", max_tokens=300).text
    stream = llm.stream("Hi", max_tokens=300)
    first = next(stream).text

    def in_child():
        with pytest.raises(InputError, match="before a fork"):
            list(stream)
        assert llm.chat("Hi").text.startswith(expected)

    fork_and(in_child)
    assert first + "".join(chunk.text for chunk in stream) == whole


def main(place):
    torch.set_num_threads(1)
    signal.alarm(2 * PATIENCE)
    model = tiny_model()
    expected = make(model).chat("Hi").text
    llm = make(model)
    if place == "loading":
        return fork_inside(llm, llm, "_load", expected)
    loaded = llm.load()._loaded.generator.model
    if place == "tokenizer":
        return fork_inside(llm, loaded.tokenizer.backend, "decode", expected)
    if place == "step":
        return fork_inside(llm, loaded.network.module.lm_head, "forward", expected)
    return fork_in_stream(llm, expected)


if __name__ == "__main__":
    main(sys.argv[1])
