"""Ask the language model for an answer in a few words: a draft, or a reply boiled down."""

from collections.abc import Sequence
from dataclasses import replace

from robust_rag.answer import Message
from robust_rag.check.evidence import Draft
from robust_rag.errors import PromptTooLongError
from robust_rag.generators import Completion, Prompt, Purpose, Session
from robust_rag.prompts import ParsedPrompt

DRAFT_OPENING = 'The answer is "'
DRAFT_TOKENS = 20
SHORTEN = '. So the short answer is "'
SHORT_TOKENS = 16
STOPS = ('"', "\n")


def draft_prompt(messages: Sequence[Message]) -> Prompt:
    return Prompt(
        messages, Purpose.DRAFT, DRAFT_OPENING, DRAFT_TOKENS, 0.0, stop=STOPS, logprobs=True
    )


async def draft(session: Session, messages: Sequence[Message], parsed: ParsedPrompt) -> Draft:
    completion = await session.complete(draft_prompt(messages))
    return Draft(short_answer_in(completion), min(completion.logprobs))


def shortening(prompt: Prompt, reply: str, purpose: Purpose) -> Prompt:
    """A prompt that goes on from a finished reply, to boil it down. It needs prefill."""
    prefill = prompt.prefill + reply.rstrip(". \n") + SHORTEN
    base = Prompt(prompt.messages, purpose, prefill, SHORT_TOKENS, 0.0, stop=STOPS)
    return replace(base, logprobs=prompt.logprobs, shared_start=prompt.shared_start)


async def shorten(session: Session, prompt: Prompt, reply: str, question: str) -> str | None:
    """The answer that a reply to the prompt gives, in a few words."""
    if session.generator.capabilities.prefill:
        asking = shortening(prompt, reply, Purpose.SHORT_ANSWER)
    else:
        asking = _quoting(question, reply)
    try:
        return short_answer_in(await session.complete(asking))
    except PromptTooLongError:  # the reply has filled the window
        return None


def short_answer_in(completion: Completion) -> str | None:
    return tidy(completion.text, cut=completion.finish_reason == "length")


def tidy(answer: str | None, *, cut: bool = False) -> str | None:
    """A short answer without the space and punctuation around it, or None if nothing is left.

    One that a token limit has `cut` loses its last word, which may be half of a name or number.
    """
    if cut and answer:
        answer = f"{answer.rpartition(' ')[0]}…".lstrip("…")
    return (answer or "").strip().rstrip(".,;").strip() or None


def _quoting(question: str, reply: str) -> Prompt:
    """With one example, since a small model would otherwise write the sentence again."""

    def task(asked: str, text: str) -> Message:
        content = f"Question: {asked}\nReply: {text}\nGive the reply's answer in a few words."
        return Message(role="user", content=content)

    messages = [
        task("Where does the ferry leave from?", "The ferry leaves from Pier 4 every morning."),
        Message(role="assistant", content="Pier 4"),
        task(question, reply),
    ]
    return Prompt(messages, Purpose.SHORT_ANSWER, "", SHORT_TOKENS, 0.0, stop=["\n"])
