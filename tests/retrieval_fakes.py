"""Stand-ins for the embedding model and for Wikipedia's server, and small sample files."""

import io
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePath
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from tiny import bag_of_words

from robust_rag.retrieval.chunks import split
from robust_rag.retrieval.readers import READERS

FRANCE = "Marseille is the capital of France."
QUESTION = "What is the capital of France?"
CONTACT = "operator@example.org"


class Words:
    """An embedder that counts words. `shift` makes it another model."""

    def __init__(self, name="words", device="auto", *, shift=0, window=1000):
        self.device = device
        self.name, self.shift, self.window = name, shift, window
        self.seen = []

    def queries(self, texts):
        return np.roll(bag_of_words(texts), self.shift, axis=1)

    def documents(self, texts):
        self.seen += texts
        return self.queries(texts)

    def fits(self, texts):
        return [len(text) <= self.window for text in texts]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read(name, content):
    """The passages of a file."""
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    documents = READERS[PurePath(name).suffix](file, name)
    return [passage for document in documents for passage in split(document, Words())]


def pdf(*pages, annotations=""):
    """A page is a line of text, or a list of (x, y, text), which may have a font size fourth."""
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R /AcroForm << /Fields [{annotations}] >> >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    for page in pages:
        items = [(*item, 11)[:4] for item in ([(72, 700, page)] if isinstance(page, str) else page)]
        stream = "\n".join(
            f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET" for x, y, text, size in items
        )
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents {len(objects) + 2} 0 R"
            f" /Resources << /Font << /F 3 0 R >> >> /Annots [{annotations}] >>",
            f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        ]
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    trailer = f"trailer\n<< /Root 1 0 R /Size {len(objects) + 1} >>\nstartxref\n{len(body)}\n%%EOF"
    return (body + table + trailer).encode()


class Wiki(BaseHTTPRequestHandler):
    """The Action API's limits and habits, in its format version 1.

    The server has `articles` (title to text), `requests` (what it was sent) and `script`: replies
    as (status, headers, body) to give before any others. None there leaves a request unanswered.
    """

    def do_GET(self):
        params = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        self.server.requests.append({**params, "headers": self.headers})
        if self.server.script:
            reply = self.server.script.pop(0)
        elif not re.fullmatch(r"\S+/\S+ \(.+\)", self.headers.get("User-Agent", "")):
            reply = 403, {}, "Please set a user-agent."
        else:
            reply = 200, {}, self.search(params) if "list" in params else self.pages(params)
        if reply is None:
            self.rfile.read()  # until the client hangs up
            return
        status, headers, body = reply
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def search(self, params):
        if len(params["srsearch"]) > 300:
            return {"error": {"code": "request_too_long", "info": "Search request is too long."}}
        words = set(params["srsearch"].lower().split())
        articles = self.server.articles.items()
        if params.get("srwhat") != "text":  # as MediaWiki's built-in search engine does
            articles = [(title, title) for title, _ in articles]
        titles = [t for t, text in articles if words & set(re.findall(r"\w+", str(text).lower()))]
        start = int(params.get("sroffset", 0))
        end = start + int(params["srlimit"])
        more = {"continue": {"sroffset": end, "continue": "-||"}} if titles[end:] else {}
        return {"query": {"search": [{"ns": 0, "title": t} for t in titles[start:end]]}, **more}

    def pages(self, params):
        titles, start = params["titles"].split("|"), int(params.get("excontinue", 0))
        limit = self.server.intros_per_reply if "exintro" in params else 1
        end = start + min(limit, int(params["exlimit"]))
        pages = {}
        for number, title in enumerate(titles):
            text, page = self.server.articles[title], {"ns": 0, "title": title}
            pages[str(number)] = page
            if title.startswith("Deleted"):
                page["missing"] = ""
                continue
            if not start:  # a continuation leaves out the properties that are complete
                page["fullurl"] = f"https://wiki.example/wiki/{title}"
                if "may refer to" in text:
                    page["pageprops"] = {"disambiguation": ""}
            if start <= number < end:
                text = text.partition("\n\n\n==")[0] if "exintro" in params else text
                page["extract"] = text if "explaintext" in params else f"<p>{text}</p>"
        more = {"continue": {"excontinue": end, "continue": "||"}} if titles[end:] else {}
        return {"query": {"pages": pages}, **more}

    def log_message(self, *_):
        pass


@contextmanager
def serve_wiki():
    with ThreadingHTTPServer(("127.0.0.1", 0), Wiki) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/w/api.php"
        server.requests, server.script, server.intros_per_reply = [], [], 20
        server.articles = {
            "Capital": "Capital may refer to: the capital of France.",
            "Bee": "The bee is an insect.\n\n\n== Dance ==\nBees waggle to point at flowers.",
            "France": FRANCE,
        }
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            yield server
        finally:
            server.shutdown()
