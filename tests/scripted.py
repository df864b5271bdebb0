"""A stand-in for the network that replies by rule, under the real loop, judge and wording.

Questions are "What is the capital of X?". A passage answers with "Y is the capital of X" or
"The capital of X is Y". The model knows the capitals in KNOWN and guesses "Guessville" otherwise.
It overlooks "Y has become the capital of X", which the reader does not. "Ours" is a local matter.
"""

import re

import torch
from tiny import DEPTH, WIDTH

from robust_rag.encoders.extractor import Span
from robust_rag.judge import protocol

KNOWN = {"France": "Paris", "Japan": "Tokyo", "Peru": "Lima", "Ours": "Headquarters"}
OPEN = 0  # the coordinate of the hidden state that the scripted gate reads


def _situation(prompt):
    """The country asked about, the context's answer and memory's."""
    asked = re.findall(r"[Ww]hat is the capital of (\w+)", prompt)
    country = asked[-1] if asked else None
    stated = re.search(rf"(?<![Ww]hat)\b(?![Ww]hat)(\w+) is the capital of {country}\b", prompt)
    stated = stated or re.search(rf"capital of {country} is (\w+)", prompt)
    return country, stated and stated[1], KNOWN.get(country)


def _reply(prompt, edited):
    question, _, opening = prompt.rpartition("assistant\n")
    country, stated, known = _situation(question)
    answer = stated or known or "Guessville"
    if edited:
        recalled = known or "Guessville"
        return protocol.contradictory(recalled, stated) if stated else protocol.unhelpful(recalled)
    if opening.endswith('"'):
        return f'{answer}"'
    if opening == "A:":  # the second closed-book wording, which agrees only with firm memory
        return f" {known or 'Elsewhere'}"
    if country is None:
        return "Hello there."
    return f" I recall {answer}." if opening == "Answer:" else f"It is {answer}."


class ScriptedReader:
    width = 2

    def __init__(self, *_):
        pass

    def span(self, question, passage):
        country, stated, _ = _situation(f"{passage.replace('has become', 'is')}\n{question}")
        holder = (
            re.search(rf"(\w+) has {question.removeprefix('Who has ')[:-1]}\.", passage)
            if question.startswith("Who has key")
            else None
        )
        stated = stated if country else holder and holder[1]
        if stated:
            return Span(passage.index(stated), stated, 6.0, 0.0)
        return Span(0, passage.split()[0], -2.0 if "seat" in passage else -6.0, -1.0)

    def encode(self, question):
        return torch.tensor([float("Ours" in question), len(question) / 50])


class ScriptedNetwork:
    depth, width, device = DEPTH, WIDTH, torch.device("cpu")
    bytes_per_token = 1000

    def __init__(self, tokenizer):
        self.tokenizer = tokenizer
        self.prompts = []
        """Every prompt that was replied to, as text."""

    def __call__(self, segments):
        logits = []
        for segment in segments:
            cache, start = segment.cache, len(segment.cache)
            cache.tokens += segment.tokens
            text = self.tokenizer.decode(cache.tokens)
            _, stated, known = _situation(text.rpartition("assistant\n")[0])
            hidden = torch.zeros(len(segment.tokens), WIDTH)
            hidden[:, OPEN] = 1.0 if not stated or known not in (None, stated) else -1.0
            hooks = (segment.hooks or {}).values()
            edited = any(not torch.equal(hook(hidden, start), hidden) for hook in hooks)
            if segment.logits:
                if not hasattr(cache, "script"):
                    self.prompts.append(text)
                    cache.script = dict(
                        enumerate(self.tokenizer.encode(_reply(text, edited)), len(cache))
                    )
                places = range(len(cache) - segment.logits + 1, len(cache) + 1)
                logits += [30 * torch.eye(258)[cache.script.get(at, 257)] for at in places]
        return torch.stack(logits) if logits else torch.empty(0, 258)
