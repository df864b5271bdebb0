"""One more sentence from a model whose reply claimed nothing.

Given keywords, a small model often asks a question back unless its reply is begun. But pressed to
answer, it will say anything that the passages do. So the sentence counts only if it rests on the
very one that we would quote.
"""

from dataclasses import replace
from functools import partial

from robust_rag.check.grounding import Grounding
from robust_rag.check.quotes import best_quote
from robust_rag.check.review import Review
from robust_rag.generators import Prompt, Session
from robust_rag.held_reply import Emit, HeldReply
from robust_rag.prompts import ParsedPrompt
from robust_rag.sentences import split_sentences

_CUE = "According to the context,"
_TOKENS = 80


async def second_reply(
    session: Session, first: Prompt, grounding: Grounding, parsed: ParsedPrompt, emit: Emit | None
) -> tuple[HeldReply, Review] | None:
    most = min(first.max_tokens or _TOKENS, _TOKENS)
    prompt = replace(first, prefill=_CUE, max_tokens=most, stop=[*first.stop, "\n"])
    written = await HeldReply(session, prompt, None, None).whole()
    sentences = split_sentences(written.text)
    if not sentences or (len(sentences) == 1 and written.finish_reason == "length"):
        return None
    reply = replace(written, text=sentences[0].text, finish_reason="stop")
    held, review = HeldReply(session, prompt, emit, reply), Review(grounding, parsed)
    await held.verify_opening(review)
    quote = await session.compute(partial(best_quote, grounding))
    agrees = quote and review.answer and review.answer.citations[0] == quote.citation
    return (held, review) if agrees else None
