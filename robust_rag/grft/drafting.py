"""A draft with the hidden states that Grft's gate reads.

At the end of a prompt, hidden states hardly show that the context is false. They show it once
the model has said the context's answer, so the gate reads them there.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from robust_rag.answer import Message
from robust_rag.check.matching import coverage, mentions, new_words, topic_words
from robust_rag.check.short_answers import DRAFT_TOKENS, STOPS, draft_prompt
from robust_rag.engine.cache import KVCache
from robust_rag.engine.prefixes import Prefix
from robust_rag.engine.programs import Program
from robust_rag.engine.tap import Tap
from robust_rag.generators import Completion
from robust_rag.generators.local import LocalGenerator, completion_of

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


@dataclass(frozen=True)
class Trace:
    """A draft, with what the engine made of it."""

    completion: Completion
    tokens: list[int]
    """The prompt and the draft."""
    cache: KVCache
    features: Tensor
    """`STATES`, then `SCALARS`, in one vector."""
    prompt_state: Tensor
    """At the prompt's last token, where the paper's gate reads."""


def first_edited(tokens: Sequence[int], positions: int) -> int:
    return max(len(tokens) - positions, 0)


def trace(
    generator: LocalGenerator,
    layer: int,
    messages: Sequence[Message],
    question: str,
    context: str,
    scope: str | None = None,
) -> Program[Trace]:
    """Draft an answer, and keep one layer's states from the end of the template's preamble on."""
    model, asking, tap = generator.model, draft_prompt(messages), Tap()
    opened = generator.tokens(asking)
    prompt = opened[: -len(generator.token_ids(asking.prefill))]
    preamble = generator.shared_start()
    skipped = preamble.shared_with(opened[:-1])
    start = generator.prefixes.longest(scope, opened, with_states=True)
    if not start or len(start.cache) <= skipped:
        start = Prefix(preamble)
    sequence = model.sequence(
        opened, DRAFT_TOKENS, after=start.cache, stop=STOPS, hooks={layer: tap}
    )
    yield [sequence]

    states = tap.states(len(sequence.cache))  # (time, width)
    if start.states is not None:
        states = torch.cat([start.states, states])
    generator.prefixes.offer(scope, prompt, Prefix(sequence.cache, states))
    states = states.float()
    writing = states[len(opened) - skipped - 1 :]
    given = prompt[skipped:]
    places = _places(generator, given, sequence.text, question) or list(range(1, len(given)))
    scalars = _scalars(sequence.text, sequence.logprobs, question, context)
    features = [writing[0], writing.mean(0), writing[-1], states[places].mean(0), scalars]
    tokens = opened + [token for token in sequence.reply if token not in model.end_tokens]
    prompt_state = states[len(given) - 1].clone()
    return Trace(completion_of(sequence), tokens, sequence.cache, torch.cat(features), prompt_state)


def _scalars(answer: str, logprobs: Sequence[float], question: str, context: str) -> Tensor:
    added = new_words(answer, question)
    return torch.tensor(
        [
            coverage(topic_words(question), context),
            coverage(added, context),
            mentions(context, [answer]),
            not added,
            logprobs[0],
            sum(logprobs) / len(logprobs),
            min(logprobs),
        ]
    )


def _places(generator: LocalGenerator, prompt: list[int], answer: str, question: str) -> list[int]:
    """The positions in the prompt of the answer's own words, and of the token after each."""
    own = " ".join(word for word in answer.rstrip(".").split() if new_words(word, question))
    tokens = set(generator.token_ids(f" {own} {own.lower()}")) if own else set()
    found = [i for i in range(1, len(prompt) - 1) if prompt[i] in tokens]
    return found + [i + 1 for i in found]
