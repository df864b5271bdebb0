"""Evidence as named numbers, for the judge's linear heads.

Log-probabilities are floored, so that one freak token cannot outweigh everything else.
"""

import math

from robust_rag.check.matching import (
    coverage,
    gives,
    mentions,
    names,
    new_words,
    same,
    sentence_at,
    topic_words,
)
from robust_rag.encoders.extractor import Span
from robust_rag.judge.evidence import Evidence

Signs = dict[str, float]


def of_passage(question: str, passage: str, span: Span) -> Signs:
    """That it answers the question, rightly or not."""
    topic, named = topic_words(question), names(question)
    return {
        "margin": clipped(span.margin, 12),
        "span_logprob": clipped(span.logprob, 4),
        "span_repeats_question": not new_words(span.text, question),
        "topic_in_passage": coverage(topic, passage),
        "topic_in_sentence": coverage(topic, sentence_at(passage, span.start)),
        "topic_size": math.log1p(len(topic)),
        "names_missing": 1 - coverage(named, passage) if named else 0,
    }


def of_silence(evidence: Evidence, surest: float, stated: str | None) -> Signs:
    """That the passages do not answer, even together."""
    question, context, draft = evidence.question, evidence.context, evidence.draft or ""
    topic, named, several = topic_words(question), names(question), len(evidence.passages) > 1
    return {
        "surest_passage": clipped(surest, 8),
        "draft_in_context": coverage(new_words(draft, question), context),
        "draft_verbatim": mentions(context, [draft]),
        "draft_repeats_question": not new_words(draft, question),
        "draft_is_stated": same(draft, stated, question),
        "draft_logprob": clipped(evidence.draft_logprob, 4),
        "topic_in_context": coverage(topic, context),
        "names_missing": 1 - coverage(named, context) if named else 0,
        "several": several,
        # A long question over several passages may need two of them together.
        "long_question_over_several": several * math.log1p(len(topic)),
        **_gate(evidence, "unhelpful"),
    }


def of_memory(evidence: Evidence) -> Signs:
    """That the closed-book answer is right."""
    assert evidence.memory
    return evidence.memory.signs | {
        "local": sigmoid(evidence.local),
        "named": bool(names(evidence.question)),
    }


def of_conflict(evidence: Evidence, recalled: float, surest: float) -> Signs:
    """That of two different answers, memory's is right and the context's is false."""
    assert evidence.memory
    question, memory = evidence.question, evidence.memory.answer
    drafted = same(evidence.draft, memory, question)
    present = gives(evidence.context, memory, question)
    return {
        "recalled": clipped(recalled, 8),
        "surest_passage": clipped(surest, 8),
        "context_answer_logprob": clipped(evidence.likelihood or 0, 15),
        "memory_in_context": present,
        "draft_is_memory_from_context": drafted and present,
        "draft_is_memory_against_context": drafted and not present,
        "draft_in_context": gives(evidence.context, evidence.draft, question),
        **_gate(evidence, "false"),
    }


def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-clipped(logit, 30)))


def clipped(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))


def _gate(evidence: Evidence, name: str) -> Signs:
    return {f"gate_{name}": clipped(evidence.gates[name], 8)} if name in evidence.gates else {}
