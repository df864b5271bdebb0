"""The closed-book pass as Grft's gate reads it: does the model firmly recall something else?

Hidden states tell a false passage by its style, which changes from one source to the next.
These features do not depend on style.
"""

from robust_rag.check import closed_book
from robust_rag.check.evidence import Features, Memory
from robust_rag.check.matching import gives, polarity, same
from robust_rag.generators import Capabilities, Session

_FIRMNESS = (
    "wordings_agree",
    "quiz_probability",
    "agreeing_quiz_probability",
    "short_logprob",
    "sentence_least_logprob",
)
SCALARS = ("memory_is_draft", "memory_unconfirmed", *(f"unconfirmed_{name}" for name in _FIRMNESS))


async def recall(session: Session, question: str) -> Memory:
    using = Capabilities(prefill=True, logprobs=True)
    return await closed_book.Recall(session, question, using).memory()


def scalars(memory: Memory, draft: str | None, question: str, context: str) -> Features:
    """Memory's firmness speaks against the passages only where they do not confirm its answer."""
    if yes_or_no := polarity(memory.answer or ""):  # a passage says either without the word
        is_confirmed = is_draft = polarity(draft or "") == yes_or_no
    else:
        is_draft = same(draft, memory.answer, question)
        wordings = (memory.answer, draft) if is_draft else (memory.answer,)
        is_confirmed = any(gives(context, wording, question) for wording in wordings)
    firmness = (0.0 if is_confirmed else memory.features[name] for name in _FIRMNESS)
    return dict(zip(SCALARS, map(float, (is_draft, not is_confirmed, *firmness)), strict=True))
