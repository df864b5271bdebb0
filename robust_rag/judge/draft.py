"""The model's short answer from the context, and what the gate reads as it is written.

At the end of a prompt, hidden states hardly show that the context is false. They show it once
the model has said the context's answer, so the gate reads them there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robust_rag.answer import Message
from robust_rag.check.matching import coverage, mentions, new_words, topic_words
from robust_rag.engine.cache import KVCache
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.network import Hook
from robust_rag.engine.prefixes import Prefix, Prefixes
from robust_rag.engine.programs import Program
from robust_rag.engine.tap import Tap
from robust_rag.judge.protocol import tidy

STATES = ("state_before_draft", "state_over_draft", "state_after_draft", "state_in_passage")
"""Features of the model's width each."""
SCALARS = (
    "question_in_passages",
    "draft_words_in_passages",
    "draft_verbatim_in_passages",
    "draft_repeats_question",
    "draft_first_logprob",
    "draft_mean_logprob",
    "draft_least_logprob",
)
OPENING = 'The answer is "'
MAX_TOKENS = 20


@dataclass(frozen=True)
class Draft:
    answer: str | None
    tokens: list[int]
    """The prompt and the draft."""
    cache: KVCache
    logprob: float
    """Of its least likely token."""
    features: Tensor
    """`STATES`, then `SCALARS`, in one vector; empty if no layer was named."""


def read_preamble(model: LanguageModel) -> KVCache:
    """What the chat template puts before a user's words, such as a default system turn."""
    return model.prefill(model.tokenizer.prompt([Message(role="user", content="")], thinking=False))


def draft(
    model: LanguageModel,
    layer: int | None,
    preamble: KVCache,
    messages: Sequence[Message],
    question: str,
    context: str,
    prefixes: Prefixes | None = None,
) -> Program[Draft]:
    tap = Tap()
    prompt = model.tokenizer.prompt(messages, thinking=False)
    opened = prompt + model.tokenizer.encode(OPENING)
    hooks: dict[int, Hook] = {} if layer is None else {layer: tap}
    fresh = opened[preamble.shared_with(opened[:-1]) :]
    start = prefixes and prefixes.longest(opened, with_states=layer is not None)
    if not start or len(start.cache) <= len(opened) - len(fresh):
        start = Prefix(preamble)
    row = model.sequence(opened, MAX_TOKENS, after=start.cache, stop=['"', "\n"], hooks=hooks)
    yield [row]
    states = None  # (time, width), from the first fresh token on
    if layer is not None:
        states = tap.states(len(row.cache))
        states = states if start.states is None else torch.cat([start.states, states])
    if prefixes:
        prefixes.offer(prompt, Prefix(row.cache, states))
    tokens = opened + [token for token in row.reply if token not in model.end_tokens]
    answer = tidy(row.text, cut=row.finish_reason == "length")
    drafted = Draft(answer, tokens, row.cache, min(row.logprobs), torch.empty(0))
    if states is None:
        return drafted

    states = states.float()
    writing = states[len(fresh) - 1 :]
    said = new_words(row.text, question)
    given = fresh[: len(prompt) - len(opened)]
    places = _places(model, given, row.text, question) or list(range(1, len(given)))
    scalars = [
        coverage(topic_words(question), context),
        coverage(said, context),
        mentions(context, [row.text]),
        not said,
        row.logprobs[0],
        sum(row.logprobs) / len(row.logprobs),
        min(row.logprobs),
    ]
    features = [writing[0], writing.mean(0), writing[-1], states[places].mean(0)]
    return replace(drafted, features=torch.cat([*features, torch.tensor(scalars)]))


def _places(model: LanguageModel, prompt: list[int], answer: str, question: str) -> list[int]:
    """The positions in the prompt of the answer's own words, and of the token after each."""
    own = " ".join(word for word in answer.rstrip(".").split() if new_words(word, question))
    tokens = set(model.tokenizer.encode(f" {own} {own.lower()}")) if own else set()
    found = [i for i in range(1, len(prompt) - 1) if prompt[i] in tokens]
    return found + [i + 1 for i in found]
