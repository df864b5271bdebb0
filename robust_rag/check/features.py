"""Evidence as named numbers, for the linear heads.

Where a model cannot give a piece of evidence, its features are missing too, and are not zeros.
Logits and log-probabilities are clipped, so that one freak value cannot outweigh all the others.
"""

import math

from robust_rag.check.evidence import Evidence, Features, Span
from robust_rag.check.matching import (
    coverage,
    gives,
    mentions,
    names,
    new_words,
    same,
    topic_words,
)
from robust_rag.sentences import sentence_at

LOGIT_LIMIT = 8
CONTEXT_ANSWER_LOGPROB_LIMIT = 15


def for_passage(question: str, passage: str, span: Span) -> Features:
    """Features that predict whether the passage answers the question, rightly or not."""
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


def for_no_answer(evidence: Evidence, best_logit: float, context_answer: str | None) -> Features:
    """Features that predict that the passages do not answer, even together."""
    question, context = evidence.question, evidence.context
    topic, named = topic_words(question), names(question)
    several = len(evidence.passages) > 1
    features: Features = {
        "best_passage_logit": clipped(best_logit, LOGIT_LIMIT),
        "topic_in_context": coverage(topic, context),
        "names_missing": 1 - coverage(named, context) if named else 0,
        "several": several,
        # A long question over several passages may need two of them together.
        "long_question_over_several": several * math.log1p(len(topic)),
    }
    if evidence.draft:
        draft = evidence.draft.answer or ""
        features |= {
            "draft_in_context": coverage(new_words(draft, question), context),
            "draft_verbatim": mentions(context, [draft]),
            "draft_repeats_question": not new_words(draft, question),
            "draft_is_context_answer": same(draft, context_answer, question),
            "draft_logprob": clipped(evidence.draft.logprob, 4),
        }
    return features | _gate(evidence, "unhelpful")


def for_memory(evidence: Evidence) -> Features:
    """Features that predict whether the closed-book answer is right."""
    assert evidence.memory
    return evidence.memory.features | for_question(evidence)


def for_question(evidence: Evidence) -> Features:
    """Those of memory's features that are known before it is asked."""
    return {"private": sigmoid(evidence.private_logit), "named": bool(names(evidence.question))}


def for_conflict(evidence: Evidence, memory_correct_logit: float, best_logit: float) -> Features:
    """Features that predict that, of two different answers, memory's is the right one."""
    assert evidence.memory
    question, memory = evidence.question, evidence.memory.answer
    in_context = gives(evidence.context, memory, question)
    features = for_context(evidence, best_logit) | {
        "memory_correct_logit": clipped(memory_correct_logit, LOGIT_LIMIT),
        "memory_in_context": in_context,
    }
    if (logprob := evidence.context_answer_logprob) is not None:
        features["context_answer_logprob"] = clipped(logprob, CONTEXT_ANSWER_LOGPROB_LIMIT)
    if evidence.draft:
        drafted = same(evidence.draft.answer, memory, question)
        features |= {
            "draft_is_memory_from_context": drafted and in_context,
            "draft_is_memory_against_context": drafted and not in_context,
        }
    return features


def for_context(evidence: Evidence, best_logit: float) -> Features:
    """Those of a conflict's features that are known before memory is asked."""
    features: Features = {"best_passage_logit": clipped(best_logit, LOGIT_LIMIT)}
    if draft := evidence.draft:
        features["draft_in_context"] = gives(evidence.context, draft.answer, evidence.question)
    return features | _gate(evidence, "false")


def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-clipped(logit, 30)))


def clipped(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))


def _gate(evidence: Evidence, name: str) -> Features:
    return {f"gate_{name}": clipped(evidence.gates[name], 8)} if name in evidence.gates else {}
