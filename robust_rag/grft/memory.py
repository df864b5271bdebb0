"""The closed-book pass as Grft's gate reads it: does the model firmly recall something else?

Hidden states tell a false passage by its style, which changes from one source to the next.
These features do not depend on style.
"""

from robust_rag.check import closed_book
from robust_rag.check.evidence import Features, Memory
from robust_rag.check.features import clipped
from robust_rag.check.matching import gives, polarity, same
from robust_rag.generators import Capabilities, Session

_FIRMNESS = (
    "wordings_agree",
    "quiz_probability",
    "agreeing_quiz_probability",
    "short_logprob",
    "sentence_least_logprob",
)
SCALARS = (
    "memory_in_passages",
    "memory_is_draft",
    "memory_unconfirmed",
    *(f"unconfirmed_{name}" for name in _FIRMNESS),
    "rival_draft_logprob",
)
_USING = Capabilities(prefill=True, logprobs=True, scoring=True)


async def recall(session: Session, question: str) -> Memory:
    return await closed_book.Recall(session, question, _USING).memory()


async def draft_logprob(session: Session, question: str, draft: str | None) -> float | None:
    """How likely the draft is closed-book. After `recall` in the same session it costs one step."""
    return await closed_book.answer_logprob(session, question, draft) if draft else None


def scalars(
    memory: Memory, draft: str | None, logprob: float | None, question: str, context: str
) -> Features:
    """Memory's firmness speaks against the passages only where they do not confirm its answer."""
    in_passages = gives(context, memory.answer, question)
    is_draft = same(draft, memory.answer, question)
    if yes_or_no := polarity(memory.answer or ""):  # a passage says either without the word
        in_passages = is_draft = polarity(draft or "") == yes_or_no
    unconfirmed = not in_passages
    values = (
        in_passages,
        is_draft,
        unconfirmed,
        *(unconfirmed * memory.features[name] for name in _FIRMNESS),
        0.0 if is_draft or logprob is None else clipped(logprob, 15),
    )
    return dict(zip(SCALARS, map(float, values), strict=True))
