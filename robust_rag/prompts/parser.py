"""Turn a request into the question, the passages and the prompts that a check needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from robust_rag.answer import Message, Passage
from robust_rag.errors import InputError, PromptTooLongError
from robust_rag.limits import MAX_CHARACTERS, MAX_PASSAGES
from robust_rag.prompts import instructions as says
from robust_rag.prompts.labels import UnsureError, has_label
from robust_rag.prompts.language import ENGLISH, language_of
from robust_rag.prompts.parts import Parts, earlier_question, from_structure, from_text
from robust_rag.prompts.passages import split_context
from robust_rag.prompts.questions import (
    asks_for_summary,
    asks_yes_or_no,
    has_short_answer,
    is_small_talk,
    leans_on_history,
    objection,
)
from robust_rag.prompts.schemas import Schema, checked_schema
from robust_rag.prompts.tool_turns import Retrieval, as_text, retrieval
from robust_rag.prompts.toolbox import Toolbox, toolbox
from robust_rag.prompts.turns import checked_messages, kind_of, last_user_turn
from robust_rag.request import Request

Kind = Literal["short", "open", "summary"]
"""A standalone English question with an answer of a few words; any other question; or a request
about the passages as a whole."""

_OTHER_TOOL = "a result of a tool that is not in retriever_tools"
_TOO_MANY = f"the context has more than {MAX_PASSAGES:,} paragraphs"


@dataclass(frozen=True)
class ParsedPrompt:
    """What a prompt holds. If `unchecked` is set, only `messages` and `passages` matter."""

    messages: list[Message]
    """What the model is sent: the user's own prompt, or ours around context given outright."""
    unchecked: str | None = None
    """A reason, if this is not with certainty a question over context."""
    question: str = ""
    kind: Kind = "open"
    previous_question: str = ""
    """The user's question before this one, if this is a follow-up."""
    passages: tuple[Passage, ...] = ()
    carried: int = 0
    """So many of the last passages are from earlier refine steps, and not in the messages."""
    open_ended: bool = False
    """Nothing in the prompt's text marks where the context ends."""
    listed: bool = False
    """The passages were given one by one, and not split from a text."""
    without_context: list[Message] = field(default_factory=list)
    """The user's prompt minus the context, to be answered from memory."""
    structured: bool = False
    """A format is demanded."""
    existing_answer: str | None = None
    """A refine step's answer so far."""
    as_first: "ParsedPrompt | None" = None
    """The prompt that a refine step's chunk would have as the first one, if that is known."""
    schema: Schema | None = None
    toolbox: Toolbox | None = None
    """If the model may call a tool instead."""

    @property
    def context(self) -> str:
        return "\n\n".join(passage.text for passage in self.passages)

    @property
    def shown(self) -> int:
        """How many passages the messages show."""
        return len(self.passages) - self.carried

    @property
    def suits_grft(self) -> bool:
        """Whether it is like the questions that Grft's gate was trained on."""
        is_polar = not self.previous_question and asks_yes_or_no(self.question)
        return not self.unchecked and bool(self.passages) and (self.kind == "short" or is_polar)

    @property
    def bare_question(self) -> str:
        """The question as it is asked closed-book, which `without_context` ends with."""
        return says.without_attribution(self.question)


def rag_messages(question: str, passages: Sequence[Passage]) -> list[Message]:
    """Our own prompt for a question over passages; with none, the bare question."""
    context = "\n\n".join(passage.text for passage in passages)
    content = f"Context:\n{context}\n\nQuestion: {question}" if passages else question
    return [{"role": "user", "content": content}]


def whole_text(request: Request) -> str:
    """What the model would have to read, for a limit on its size. Nothing is parsed."""
    texts = [message["content"] for message in checked_messages(request.messages)]
    passages = _checked_passages(request.context)
    texts += [passage.text for passage in passages if request.question is None]
    size = max(sum(map(len, texts)), sum(len(passage.text) for passage in passages))
    if size > MAX_CHARACTERS:
        raise PromptTooLongError(
            f"The prompt has {size:,} characters, and the limit is {MAX_CHARACTERS:,}."
        )
    return "\n".join(texts)


def read(request: Request) -> ParsedPrompt:
    """Find the question and passages: given outright, named by a framework, retrieved by a tool,
    or in the text.

    Raises:
        InputError: the prompt, the question or a passage cannot be used.
    """
    messages = checked_messages(request.messages)
    found = retrieval(messages, request.retriever_tools or ())
    if found and request.context is None:
        parsed = _retrieved(request, found)
    else:
        parsed = _read(request, messages)
        messages = parsed.messages
    schema = None if request.schema is None else checked_schema(request.schema, "`schema`")
    return replace(
        parsed,
        messages=as_text(parsed.messages),
        as_first=_as_first(request),
        structured=parsed.structured or schema is not None,
        schema=schema,
        toolbox=toolbox(
            messages, request.tools, request.tool_choice, request.retriever_tools or ()
        ),
    )


def _as_first(request: Request) -> ParsedPrompt | None:
    if not request.first_messages:
        return None
    messages = request.first_messages
    first = read(replace(request, messages=messages, first_messages=None, existing_answer=None))
    return None if first.unchecked else first


def _retrieved(request: Request, found: Retrieval) -> ParsedPrompt:
    """The model is shown the tools' own text, with its numbers and sources."""
    shown = _with_passages(found.messages, [Passage(found.text)] if found.passages else [])
    if len(found.passages) > MAX_PASSAGES:
        return ParsedPrompt(shown, _TOO_MANY, structured=request.structured)
    parsed = _read(replace(request, context=found.passages), found.messages)
    return replace(parsed, messages=shown, listed=found.listed)


def _read(request: Request, messages: list[Message]) -> ParsedPrompt:
    _check_fields(request)
    given = _checked_passages(request.context)
    outright = request.context is not None and request.question is None
    if request.question is not None and isinstance(request.context, str):
        passages = split_context(request.context)
    else:
        passages = given
    parsed = ParsedPrompt(
        _with_passages(messages, passages) if outright else messages,
        passages=passages,
        listed=not isinstance(request.context, str | None),
        structured=request.structured,
        existing_answer=request.existing_answer,
    )
    if reason := request.unchecked or _obstacle(messages):
        return replace(parsed, unchecked=reason)
    try:
        parts = _parts(request, messages, given)
    except UnsureError as unsure:
        return replace(parsed, unchecked=str(unsure))
    if request.context is not None:
        parts = replace(parts, passages=passages)
    instructions = f"{parts.system}\n{parts.user}\n{parts.borderline}"
    reason = _objection(parts, instructions, outright)
    previous = _previous_question(parts)
    return replace(
        parsed,
        unchecked=reason,
        kind=_kind(parts, is_follow_up=previous is not None),
        previous_question=previous or "",
        question=parts.question,
        passages=parts.passages,
        open_ended=parts.open_ended and request.context is None,
        without_context=_without_context(parts),
        structured=request.structured or says.demands_format(instructions, parts.question),
        existing_answer=request.existing_answer or parts.existing_answer,
    )


def _check_fields(request: Request) -> None:
    for name in ("question", "context_text", "existing_answer"):
        value = getattr(request, name)
        if value is not None and not isinstance(value, str):
            raise InputError(f"`{name}` is {kind_of(value)}; give a string.")
    if request.question is not None and not request.question.strip():
        raise InputError("The question is empty.")
    if request.question is not None and request.context is None:
        raise InputError("`question` was given without `context`; give both or neither.")


def _checked_passages(context: object) -> tuple[Passage, ...]:
    if context is None:
        return ()
    items = [context] if isinstance(context, str | Passage) else context
    if not isinstance(items, Sequence) or isinstance(items, bytes):
        raise InputError(f"The context is {kind_of(context)}; give a passage or a list of them.")
    if len(items) > MAX_PASSAGES:
        raise InputError(f"There are {len(items):,} passages, and the limit is {MAX_PASSAGES:,}.")
    passages = [Passage(item) if isinstance(item, str) else item for item in items]
    for number, passage in enumerate(passages, 1):
        if not isinstance(passage, Passage):
            raise InputError(f"Passage {number} is {kind_of(passage)}; give a str or a Passage.")
        if not isinstance(passage.text, str):
            raise InputError(f"The text of passage {number} is {kind_of(passage.text)}.")
    return tuple(passage for passage in passages if passage.text.strip())


def _with_passages(messages: list[Message], passages: Sequence[Passage]) -> list[Message]:
    at = last_user_turn(messages)
    if at is None:
        raise InputError("Context was given, but no user message holds a question.")
    return [*messages[:at], *rag_messages(messages[at]["content"], passages), *messages[at + 1 :]]


def _obstacle(messages: list[Message]) -> str | None:
    """A reason not to read the prompt at all."""
    at = last_user_turn(messages)
    if at is None:
        return "no user message"
    if after := [message["role"] for message in messages[at + 1 :]]:
        return _OTHER_TOOL if "tool" in after else "the user did not speak last"
    return None


def _parts(request: Request, messages: list[Message], given: Sequence[Passage]) -> Parts:
    if request.context is None:
        return from_text(messages)
    if request.question is None:
        return Parts(
            question=messages[-1]["content"].strip(),
            passages=(),
            system="\n".join(m["content"] for m in messages if m["role"] == "system"),
            history=[m for m in messages[:-1] if m["role"] != "system"],
        )
    if not given:  # nothing shows where the template would have put the context
        return Parts(question=request.question.strip(), passages=())
    pieces = [request.context_text] if request.context_text else [p.text for p in given]
    try:
        return from_structure(messages, request.question, pieces, request.existing_answer)
    except UnsureError:
        # The template may have reordered or respaced the context.
        parts = from_text(messages)
        if parts.question != request.question.strip():
            raise
        return parts


def _objection(parts: Parts, instructions: str, outright: bool) -> str | None:
    if not outright and says.is_other_task(instructions):
        return "a task other than answering"
    if not outright and has_label(instructions, "history"):
        return "earlier turns are inside the prompt"
    if not parts.question:
        raise InputError("The question in the prompt is empty.")
    if len(parts.passages) > MAX_PASSAGES:
        return _TOO_MANY
    return objection(parts.question)


def _previous_question(parts: Parts) -> str | None:
    """None if the question stands alone, and empty if the turn that it leans on cannot be read."""
    turns = [turn["content"] for turn in parts.history if turn["role"] == "user"]
    if not parts.history or not leans_on_history(parts.question):
        return None
    last = next((turn for turn in reversed(turns) if not is_small_talk(turn)), "")
    return earlier_question(last) or ""


def _kind(parts: Parts, *, is_follow_up: bool) -> Kind:
    if asks_for_summary(parts.question):
        return "summary"
    languages = (language_of(passage.text) for passage in parts.passages)
    in_english = language_of(parts.question) == ENGLISH and (
        not parts.passages or ENGLISH in languages
    )
    is_short = in_english and not is_follow_up and has_short_answer(parts.question)
    return "short" if is_short else "open"


def _without_context(parts: Parts) -> list[Message]:
    system = says.closed_book(parts.system)
    question = says.without_attribution(parts.question)
    asked = (says.closed_book(parts.user), says.style_only(parts.borderline), question)
    user = Message(role="user", content="\n\n".join(filter(None, asked)))
    return [Message(role="system", content=system), user] if system else [user]
