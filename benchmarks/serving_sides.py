"""The sides that `serving.py` compares, behind one interface. Each runs in a process of its own."""

import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai
from tenacity import Retrying, stop_after_delay, wait_fixed

AT_ONCE = 16
_SERVER_WINDOW = 2560  # tokens for each of a server's slots
_NO_THINKING = "{%- set enable_thinking = false -%}"


@dataclass(frozen=True)
class Reply:
    seconds: float
    first_text: float
    tokens: int
    verdict: str = ""
    is_written: bool = True
    """False for a refusal or a quote, which our model does not write."""


class Side:
    def stream(self, prompt: str, tokens: int) -> Iterator[str]:
        """A peer writes just so many tokens. For us they are the most."""
        raise NotImplementedError

    def ask(self, prompt: str, tokens: int) -> Reply:
        """An empty piece counts, since a peer holds a token's text until its word ends."""
        started = time.perf_counter()
        times = [time.perf_counter() - started for _ in self.stream(prompt, tokens)]
        return Reply(time.perf_counter() - started, times[0], tokens)

    def ask_at_once(self, prompts: Sequence[str], tokens: Sequence[int]) -> list[Reply]:
        with ThreadPoolExecutor(len(prompts)) as pool:
            return list(pool.map(self.ask, prompts, tokens))

    def peak_gb(self) -> float:
        kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        return int(kilobytes) * 1024 / 1e9

    def close(self) -> None:
        """Stop any server that it has started."""


class Checked(Side):
    """Our LangChain class, with default settings."""

    def __init__(self, model: str, **options: Any) -> None:
        from langchain_robust_rag import RobustLLM

        self._llm = RobustLLM(model, **options).load()

    def ask(self, prompt: str, tokens: int) -> Reply:
        started = time.perf_counter()
        chunks = self._llm.stream(prompt, max_tokens=tokens)
        timed = [(time.perf_counter() - started, chunk) for chunk in chunks]
        seconds = time.perf_counter() - started
        first_text = next((at for at, chunk in timed if chunk.text), seconds)
        message = sum((chunk for _, chunk in timed[1:]), timed[0][1])
        # A refusal or a quote takes the place of a reply. Notices do not count.
        shown = self._llm.core.components.generator.count_text(message.text.partition("\n\n")[0])
        written = message.usage_metadata["output_tokens"]
        verdict = message.response_metadata["robust_rag"]["verdict"]
        return Reply(seconds, first_text, written or min(shown, tokens), verdict, bool(written))


class ChatHuggingFace(Side):
    def __init__(self, model: str, dtype: str) -> None:
        import langchain_huggingface as peer

        pipeline = peer.HuggingFacePipeline.from_model_id(
            model, "text-generation", model_kwargs={"dtype": dtype}
        )
        self._llm = peer.ChatHuggingFace(llm=pipeline)
        self._llm.tokenizer.chat_template = _NO_THINKING + self._llm.tokenizer.chat_template

    def stream(self, prompt: str, tokens: int) -> Iterator[str]:
        return (chunk.text for chunk in self._llm.stream(prompt, **self._options(tokens)))

    def ask_at_once(self, prompts: Sequence[str], tokens: Sequence[int]) -> list[Reply]:
        """As its `batch` does. Its streams give up after a minute without a token."""

        def invoke(prompt: str, count: int) -> object:
            return self._llm.invoke(prompt, **self._options(count))

        with ThreadPoolExecutor(len(prompts)) as pool:
            list(pool.map(invoke, prompts, tokens))
        return []

    def _options(self, tokens: int) -> dict[str, Any]:
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        return {"pipeline_kwargs": {**lengths, "do_sample": False}}


class HuggingFaceLLM(Side):
    def __init__(self, model: str, dtype: str) -> None:
        from llama_index.llms import huggingface as peer
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(model)
        tokenizer.chat_template = _NO_THINKING + tokenizer.chat_template
        self._llm = peer.HuggingFaceLLM(
            model_name=model, tokenizer=tokenizer, is_chat_model=True, model_kwargs={"dtype": dtype}
        )

    def stream(self, prompt: str, tokens: int) -> Iterator[str]:
        from llama_index.core.llms import ChatMessage

        options = {"min_new_tokens": tokens, "do_sample": False}
        llm = self._llm.model_copy(update={"max_new_tokens": tokens, "generate_kwargs": options})
        return (response.delta or "" for response in llm.stream_chat([ChatMessage(prompt)]))


class LlamaServer(Side):
    def __init__(self, program: Path, gguf: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = {
            "--model": gguf,
            "--port": port,
            "--parallel": AT_ONCE,
            "--ctx-size": AT_ONCE * _SERVER_WINDOW,
            "--chat-template-kwargs": '{"enable_thinking": false}',
        }
        self._command = [program, *(str(word) for pair in options.items() for word in pair)]
        self.url = f"http://127.0.0.1:{port}/v1"
        self._client = openai.OpenAI(base_url=self.url, api_key="none", timeout=None)
        self.open()

    def open(self) -> None:
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        until_ready = Retrying(stop=stop_after_delay(120), wait=wait_fixed(1))
        until_ready(self.ask, "Say yes.", 1)

    def stream(self, prompt: str, tokens: int) -> Iterator[str]:
        chunks = self._client.chat.completions.create(
            model="peer",
            messages=[{"role": "user", "content": prompt}],
            max_tokens=tokens,
            temperature=0,
            stream=True,
            extra_body={"ignore_eos": True},
        )
        return (chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class CheckedOnServer(Checked):
    """It has a server of its own, so that the unchecked side finds none of its prompts cached."""

    def __init__(self, program: Path, gguf: Path) -> None:
        self._server = LlamaServer(program, gguf)
        super().__init__(gguf.stem, base_url=self._server.url)

    def close(self) -> None:
        self._server.close()


def start(make: Callable[[], Side]) -> Side:
    side = make()
    side.ask("Context:\nThe sky is blue.\n\nQuestion: What colour is the sky?", 4)  # a warm-up
    return side
