"""Take a conversation apart, from its text or from what a framework says is in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from robust_rag.answer import Message, Passage
from robust_rag.prompts import instructions as says
from robust_rag.prompts.instructions import MASK
from robust_rag.prompts.labels import UnsureError, has_label, is_cue, label
from robust_rag.prompts.layout import Layout, find_layout
from robust_rag.prompts.passages import split_context
from robust_rag.prompts.refine import without_example
from robust_rag.prompts.turns import unflatten


@dataclass(frozen=True, kw_only=True)
class Parts:
    """A prompt's question and passages, and the instructions left around them."""

    question: str
    passages: tuple[Passage, ...]
    system: str = ""
    user: str = ""
    borderline: str = ""
    """Instructions that a passage could have written."""
    existing_answer: str | None = None
    open_ended: bool = False
    history: Sequence[Message] = ()
    """The turns before the question's, other than the system's."""


def from_text(messages: list[Message]) -> Parts:
    """Read a prompt from its text alone."""
    turns = unflatten(messages)
    roles = [turn["role"] for turn in turns]
    if turns is not messages and roles not in (["user"], ["system", "user"]):
        raise UnsureError("cannot tell the turns of a flattened prompt")
    *earlier, last = turns
    own = find_layout(last["content"], holds_question=True)
    systems = [turn["content"] for turn in earlier if turn["role"] == "system"]
    dialogue = [turn for turn in earlier if turn["role"] != "system"]
    layouts = [find_layout(text, holds_question=False) for text in systems]
    holders = [layout for layout in (*layouts, own) if layout and layout.context]
    holders = holders or [layout for layout in (own, *layouts) if layout][:1]
    if len(holders) != 1:
        raise UnsureError("context in more than one message" if holders else "no context found")
    layout = holders[0]
    if not layout.is_certain and has_label(layout.context, "history"):
        raise UnsureError("earlier turns are inside the prompt")
    user = "\n".join(own.instructions) if own else ""
    question = own.question if own else _bare_question(last["content"])
    existing = layout.existing_answer
    if question is None and says.is_refining(user) and roles[-3:-1] == ["user", "assistant"]:
        *dialogue, asked, answered = dialogue
        question, existing = asked["content"], answered["content"]
    if question is None:
        raise UnsureError("no question found")
    system = "\n".join(map(_instructions, systems, layouts))
    if existing is None and "existing answer" in f"{system}\n{user}".lower():
        raise UnsureError("no existing answer found")
    return Parts(
        question=question.strip(),
        passages=split_context(layout.context),
        system=system,
        user=user,
        borderline="\n".join(layout.borderline),
        existing_answer=existing,
        open_ended=not (layout.is_closed or layout.is_certain),
        history=dialogue,
    )


def earlier_question(turn: str) -> str | None:
    """What an earlier user turn asked, without its passages; None if that is not certain."""
    try:
        layout = find_layout(turn, holds_question=True)
    except UnsureError:
        return None
    question = ((layout.question or "") if layout else _bare_question(turn)).strip()
    return question if question and "\n" not in question and MASK not in question else None


def _instructions(text: str, layout: Layout | None) -> str:
    return "\n".join(layout.instructions) if layout else text


def _bare_question(text: str) -> str:
    """A turn that is all question, without its label and cue."""
    lines = text.strip().splitlines() or [""]
    if len(lines) > 1 and is_cue(lines[-1]):
        lines.pop()
    found = label(lines[0])
    if found.kind == "question":
        return "\n".join([found.rest, *lines[1:]]).strip().removesuffix(found.closer)
    return "\n".join(lines)


def from_structure(
    messages: list[Message], question: str, pieces: Sequence[str], existing_answer: str | None
) -> Parts:
    """Find the instructions around a known question and known pieces of context."""
    texts = [without_example(message["content"]) for message in messages]
    known = sorted({question.strip(), (existing_answer or "").strip()} - {""}, key=len)
    context = [piece.strip() for piece in pieces]
    size = sum(map(len, context))
    # Longest first, since any of the three may quote another.
    while known and len(known[-1]) > size:
        longer = known.pop()
        texts = [text.replace(longer, MASK) for text in texts]
    masked = [_mask_context(text, context) for text in texts]
    if masked == texts:
        raise UnsureError("the context is not in the prompt")
    if not any(question.strip() in message["content"] for message in messages):
        raise UnsureError("the question is not in the prompt")
    for shorter in reversed(known):
        masked = [text.replace(shorter, MASK) for text in masked]
    turns = unflatten(
        [Message(role=m["role"], content=text) for m, text in zip(messages, masked, strict=True)]
    )
    dialogue = [turn for turn in turns if turn["role"] != "system"]
    return Parts(
        question=question.strip(),
        passages=(),
        system="\n".join(turn["content"] for turn in turns if turn["role"] == "system"),
        user=dialogue[-1]["content"] if dialogue else "",
        existing_answer=existing_answer,
        history=[turn for turn in dialogue[:-1] if turn["content"].strip() != MASK],
    )


def _mask_context(text: str, pieces: Sequence[str]) -> str:
    """Mask from the first piece to the last, with the numbers and metadata between them."""
    if len(pieces) == 1 and pieces[0] in text and "page_content=" not in text:
        return text.replace(pieces[0], MASK)
    for forms in (pieces, [repr(piece)[1:-1] for piece in pieces]):
        if _in_order(forms, text):
            before = text[: text.find(forms[0])]
            after = text[text.rfind(forms[-1]) + len(forms[-1]) :]
            if "page_content=" in before:
                before, after = before[: before.rfind("\n") + 1], after.partition("\n")[2]
                return f"{before}{MASK}\n{after}"
            return before + MASK + after
    return text


def _in_order(pieces: Sequence[str], text: str) -> bool:
    end = 0
    for piece in pieces:
        at = text.find(piece, end)
        if at < 0:
            return False
        end = at + len(piece)
    return True
