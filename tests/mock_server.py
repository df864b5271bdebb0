"""A chat server on loopback, with the habits of llama-server, Ollama, vLLM or OpenAI's API.

A word with the space before it, or any other character, is one token.
"""

import json
import re
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TURN_TOKENS = 4


def tokens_of(text):
    return re.findall(r" ?\w+|.", text, re.DOTALL)


def count(messages):
    return sum(len(tokens_of(message["content"])) + TURN_TOKENS for message in messages)


def chunk(finish_reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def whole(finish_reason="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish_reason}]}


def error(status, message, headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict
    port: int


class MockServer(ThreadingHTTPServer):
    def __init__(self, kind="llama", *, prefix="", window=2000):
        super().__init__(("127.0.0.1", 0), Handler)
        self.kind, self.prefix, self.window = kind, prefix, window
        self.host = f"http://127.0.0.1:{self.server_port}{prefix}"
        self.url = f"{self.host}/v1"
        self.text = "It is Paris."
        self.thinking = None
        """The field, or "inline", in which a model that cannot stop thinking does so."""
        self.refuses = {}
        """Error messages, by the field that causes each."""
        if kind == "openai":
            for name in ("chat_template_kwargs", "reasoning_effort", "continue_final_message"):
                self.refuses[name] = f"Unrecognized request argument supplied: {name}"
        self.ignores = set()
        self.script = deque()
        """Responses to the next chat calls: a body, a list of chunks, `error(...)` or "hang"."""
        self.seen = []
        self.is_loaded = False
        self.hanging, self.hung_up = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def bodies(self, path="/chat/completions"):
        return [seen.body for seen in self.seen if seen.path.partition("?")[0].endswith(path)]

    def respond(self, path, body):
        if path == f"{self.prefix}/v1/chat/completions":
            return self.script.popleft() if self.script else self._chat(body)
        if path == f"{self.prefix}/v1/models":
            told = {
                "llama": {"meta": {"n_ctx": self.window}},
                "vllm": {"max_model_len": self.window},
            }
            return {"data": [{"id": "m", **told.get(self.kind, {})}]}
        if self.kind == "ollama" and path.startswith(f"{self.prefix}/api/"):
            return self._native(path.rpartition("/")[2], body)
        return error(404, "Not found")

    def _native(self, name, body):
        if name == "ps":
            models = [{"name": "m:latest", "context_length": self.is_loaded}]
            return {"models": models if self.is_loaded else []}
        if name == "show":
            return {"system": ""}
        self.is_loaded = body["options"].get("num_ctx", self.window)
        size = count(body["messages"])
        if size > self.is_loaded and body.get("truncate") is False:
            return 400, {"error": "the input length exceeds the context length"}, {}
        return {"prompt_eval_count": min(size, self.is_loaded)}

    def _chat(self, body):
        if refused := [name for name in body if name in self.refuses]:
            return error(400, self.refuses[refused[0]])
        body = {name: value for name, value in body.items() if name not in self.ignores}
        last, size = body["messages"][-1], count(body["messages"])
        asked = self.kind == "vllm" and body.get("continue_final_message")
        continues = last["role"] == "assistant" and (self.kind == "llama" or asked)
        text = "Something else." if body.get("temperature") == 1 else self.text
        if last["content"].endswith("six,"):  # it counts on in a new turn too
            text = " seven"
        if self.thinking == "inline":
            text = f"<think>\nHm.\n</think>\n\n{text}"
        for stop in body.get("stop", ()):
            text = text.partition(stop)[0]
        tokens = tokens_of(text)[: body.get("max_tokens") or body.get("max_completion_tokens")]
        reason = "stop" if "".join(tokens) == text else "length"
        usage = {
            "prompt_tokens": size - TURN_TOKENS * bool(continues),
            "completion_tokens": len(tokens),
        }
        thought = {self.thinking: "Hm."} if self.thinking not in (None, "inline") else {}
        if body.get("stream"):
            pieces = [chunk(content=token) for token in tokens]
            return [chunk(**thought), *pieces, chunk(reason), {"choices": [], "usage": usage}]

        repeated = last["content"] if continues and self.kind == "llama" else ""
        reply = whole(reason, content=repeated + "".join(tokens), **thought) | {"usage": usage}
        if body.get("logprobs"):
            tokens += [""] * (self.kind == "llama" and reason == "stop")
            scored = [{"token": own, "logprob": -n} for n, own in enumerate(tokens, 1)]
            reply["choices"][0]["logprobs"] = {"content": scored}
        return reply | {"system_fingerprint": f"fp_{self.kind}"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(Seen(self.path, headers, body, self.client_address[1]))
        response = self.server.respond(self.path.partition("?")[0], body)
        if response == "hang":
            self._hang()
        elif isinstance(response, list):
            self._stream(response)
        else:
            self._send(*(response if isinstance(response, tuple) else (200, response, {})))

    do_GET = do_POST

    def _send(self, status, body, headers):
        is_text = isinstance(body, str)
        data = (body if is_text else json.dumps(body)).encode()
        self.send_response(status)
        kind = "text/html" if is_text else "application/json"
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, chunks):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        for own in chunks:
            if own == "hang":
                return self._hang()
            self.wfile.write(
                f"data: {own if isinstance(own, str) else json.dumps(own)}\n\n".encode()
            )
        self.wfile.write(b"data: [DONE]\n\n")

    def _hang(self):
        self.server.hanging.set()
        try:
            self.rfile.read(1)
        finally:
            self.close_connection = True
            self.server.hung_up.set()

    def log_message(self, *_):
        pass
