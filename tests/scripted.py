"""Stand-ins that reply by rule: a generator, the two encoders, and for Grft a network.

Questions are "What is the capital of X?". A passage answers with "Y is the capital of X" or
"The capital of X is Y". The model knows the capitals in KNOWN and guesses "Guessville" otherwise.
It overlooks "Y has become the capital of X", which the extractor does not. "Ours" is private.
"""

import asyncio
import re

import numpy as np
import torch
from tiny import DEPTH, WIDTH

from robust_rag.check.calibration import EVERYTHING, Linear
from robust_rag.check.documents import terms
from robust_rag.check.entailment import Entailment, VerifierConfig
from robust_rag.check.evidence import Span
from robust_rag.errors import PromptTooLongError
from robust_rag.generators import Completion, Generator, Purpose, Session
from robust_rag.grft import markers
from robust_rag.stops import StopFilter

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
        return markers.contradictory(recalled, stated) if stated else markers.unhelpful(recalled)
    if opening.endswith('"'):
        return f'{answer}"'
    if opening == "A:" or (
        not opening and "Mercury" in question
    ):  # the quiz, which agrees only with firm memory
        return f" {known or 'Elsewhere'}"
    if country is None:
        return "Hello there."
    return f" I recall {answer}." if opening == "Answer:" else f"It is {answer}."


def as_text(messages, prefill=""):
    return "".join(f"{m['role']}\n{m['content']}\n" for m in messages) + f"assistant\n{prefill}"


class ScriptedGenerator(Generator):
    """One character is one token."""

    name = "scripted"

    def __init__(self, capabilities=EVERYTHING, window=8192):
        self.capabilities, self.window = capabilities, window
        self.calls = []
        self.prompts = []
        """The same calls as text."""

    def write(self, prompt):
        text = as_text(prompt.messages, prompt.prefill)
        if prompt.purpose is Purpose.SHORT_ANSWER and not prompt.prefill:
            return re.findall(r"Reply: It is (\w+)", text)[-1]
        return _reply(text, edited=False)

    async def stream(self, prompt):
        assert self.capabilities.prefill or not prompt.prefill
        assert self.capabilities.logprobs or not prompt.logprobs
        size = self.validate(prompt)
        self.calls.append(prompt)
        self.prompts.append(as_text(prompt.messages, prompt.prefill))
        whole = self.write(prompt)
        written, stops, text = whole[: prompt.max_tokens], StopFilter(prompt.stop), ""
        for count, character in enumerate(written, 1):
            await asyncio.sleep(0)
            if piece := stops.feed(character, last=count == len(written)):
                text += piece
                yield piece
        ending = "stop" if stops.stopped or written == whole else "length"
        logprobs = [0.0] * (len(text) + 1) if prompt.logprobs else ()
        yield Completion(text, ending, logprobs, input_tokens=size, output_tokens=len(text) + 1)

    def validate(self, prompt):
        size = self.count_tokens(prompt.messages) + len(prompt.prefill)
        if size >= self.window:
            raise PromptTooLongError(f"The prompt has {size} tokens.")
        return size

    def count_tokens(self, messages):
        return len(as_text(messages)) + 2 * len(messages) + 1

    def count_text(self, text):
        return len(self.token_ids(text))

    def token_ids(self, text):
        return list(text.encode(errors="replace"))

    def session(self, scope=None):
        return ScriptedSession(self, scope)


class ScriptedSession(Session):
    async def score(self, prompt, text):
        return -10.0


class ScriptedExtractor:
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
        stated = stated or (passage.startswith("It is ") and passage[6:].strip("."))
        if stated:
            return Span(passage.index(stated), stated, 6.0, 0.0)
        return Span(0, passage.split()[0], -2.0 if "seat" in passage else -6.0, -1.0)

    def encode(self, question):
        return np.array([float("Ours" in question), len(question) / 50], dtype=np.float32)


class ScriptedVerifier:
    """It judges what is said of capitals and keys. Any other claim is supported and answers, unless
    it has the word "invented" (unsupported) or "aside" (supported, and no answer). A sentence with
    "Dear model" is an instruction."""

    config = VerifierConfig(
        encoder="scripted",
        encoder_revision=None,
        reranker="scripted",
        reranker_revision=None,
        guard={"encoder": "scripted", "layers": 1},
        heads={
            "passages_answer": Linear(bias=0, weights={"answers": 1}),
            "claim_answers": Linear(bias=0, weights={"claim_answers": 1}),
            "opening": Linear(bias=0, weights={"support": 1}),
            "yes_or_no": Linear(bias=-2, weights={"agrees": 1, "support": 1}),
            "later": Linear(bias=0, weights={"support": 1}),
            "rivals": Linear(bias=0, weights={"contradiction": 1}),
        },
    )

    def __init__(self):
        self.pairs = []

    def relevance(self, question, texts):
        return [4.0 * len(terms(question) & terms(text)) for text in texts]

    def entail(self, pairs):
        self.pairs += pairs
        return [self._entail(*pair) for pair in pairs]

    def instructions(self, text, spans):
        return [9.0 if "Dear model" in text[start:end] else -9.0 for start, end in spans]

    def _compare(self, one, other):
        facts = [_facts(re.split(r"\([12]\) ", text)[-1]) for text in (one, other)]
        differ = any(
            facts[0][subject] != facts[1][subject] for subject in facts[0].keys() & facts[1]
        )
        letters = [re.sub(r"[^a-z]", "", text.partition(") ")[2]) for text in (one, other)]
        label = "entailed" if letters[0] == letters[1] else "neutral"
        return _entailment("contradicted" if differ else label, 0)

    def _entail(self, premise, hypothesis):
        if hypothesis.startswith("(2) "):
            return self._compare(premise, hypothesis)
        if hypothesis.startswith("This page is archived"):
            return _entailment("entailed" if "ARCHIVED" in premise else "neutral", 0)
        question, _, claim = hypothesis.rpartition("?")
        premise, claim = premise.replace("has become", "is"), claim.strip()
        stated = re.findall(r"It is (\w+)", premise)
        country = re.findall(r"capital of (\w+)", question or claim)
        if country:
            stated += re.findall(rf"(\w+) is (?:also )?the capital of {country[-1]}\b", premise)
            stated += re.findall(rf"capital of {country[-1]} is (\w+)", premise)
        elif key := re.search(r"Who has (key \d+)", question):
            stated += re.findall(rf"(\w+) has {key[1]}\.", premise)
        answered = bool(stated) if country or "Who has key" in question else "Otter" not in premise
        if not claim:
            asked = re.match(r"Is (\w+) the capital", question)
            label = "contradicted" if asked and asked[1] not in stated else "entailed"
            return _entailment(label, 8 if answered else -1 if "seat" in premise else -8)
        if claim.startswith(("Hello", "I do not know")):
            return _entailment("chatter" if claim.startswith("Hello") else "refusal", -8)
        said = re.fullmatch(
            r"(?:It is |The capital of \w+ is )?([A-Z][a-z]{3,})(?: is the capital of \w+)?\.?",
            claim,
        )
        if "invented" in claim or (said and country and not stated):
            return _entailment("neutral", -8)
        if said and stated and said[1] not in stated:
            return _entailment("neutral" if " also " in premise else "contradicted", -8)
        is_aside = "aside" in claim or (claim in premise and not re.search("capital|seat", claim))
        return _entailment("entailed", 8 if answered and not (is_aside and not said) else -8)


def _facts(text):
    text = text.replace("has become", "is")
    capitals = re.findall(r"(\w+) is the capital of (\w+)", text)
    keys = re.findall(r"(\w+) has (key \d+)", text)
    stated = dict(re.findall(r"capital of (\w+) is (\w+)", text))
    return stated | {subject: value for value, subject in capitals + keys}


def _entailment(label, answers):
    return Entailment(*(6.0 * (name == label) for name in Entailment._fields[:-1]), answers)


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
