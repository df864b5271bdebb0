"""Real llama-server and Ollama on loopback. `make test-servers` installs them and runs these."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest

WINDOW = 1024
KEY = "key-of-the-test-server"
THREADS = os.environ.get("OMP_NUM_THREADS", "2")
# Unlike the template that Ollama picks for this model, it leaves a last assistant turn open.
OPEN_TEMPLATE = """{{- range $i, $_ := .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if ne (len (slice $.Messages $i)) 1 }}<|im_end|>
{{ else if ne .Role "assistant" }}<|im_end|>
<|im_start|>assistant
{{ end }}{{ end }}"""


@dataclass(frozen=True)
class Server:
    host: str
    api_key: str | None = None
    model: str = "smol"
    window: int = WINDOW

    @property
    def settings(self):
        return {"model": self.model, "base_url": f"{self.host}/v1", "api_key": self.api_key}


@pytest.fixture(scope="session")
def installed():
    if not (folder := os.environ.get("ROBUST_RAG_SERVERS")):
        pytest.fail("Run these tests with `make test-servers`.", pytrace=False)
    return Path(folder).resolve()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, ready_url, log, env=None):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env)
    try:
        deadline = time.monotonic() + 120
        while not is_ready(ready_url):
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.2)
        yield
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


def is_ready(url):
    try:
        return httpx2.get(url).is_success
    except httpx2.TransportError:
        return False


@pytest.fixture(scope="session")
def llama_server(installed, tmp_path_factory):
    port = free_port()
    options = {
        "--model": installed / "model.gguf",
        "--host": "127.0.0.1",
        "--port": port,
        "--threads": THREADS,
        "--ctx-size": WINDOW,
        "--parallel": 1,
        "--api-key": KEY,
    }
    command = [installed / "llama.cpp/bin/llama-server"]
    command += [str(part) for option in options.items() for part in option]
    host = f"http://127.0.0.1:{port}"
    with running(command, f"{host}/health", tmp_path_factory.mktemp("llama") / "log"):
        yield Server(host, KEY)


@pytest.fixture(scope="session")
def ollama(installed, tmp_path_factory):
    """It has the model as "smol", and with `OPEN_TEMPLATE` as "smol-open"."""
    home, program = tmp_path_factory.mktemp("ollama"), installed / "ollama/bin/ollama"
    host = f"http://127.0.0.1:{free_port()}"
    env = {
        **os.environ,
        "HOME": str(home),
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_HOST": host,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(WINDOW),
    }
    modelfiles = {
        "smol": f'FROM "{installed / "model.gguf"}"\nPARAMETER num_thread {THREADS}',
        "smol-open": f'FROM smol\nTEMPLATE """{OPEN_TEMPLATE}"""',
    }
    with running([program, "serve"], f"{host}/api/version", home / "log", env):
        for name, text in modelfiles.items():
            (home / "Modelfile").write_text(text)
            subprocess.run([program, "create", name], cwd=home, env=env, check=True)
        yield Server(host)


@pytest.fixture(scope="session", params=["llama_server", "ollama"])
def server(request):
    return request.getfixturevalue(request.param)
