"""Cut one message into instructions, context and question.

A passage may hold any text, so a template is read from the outside in: the context opens at
the first opener and closes at the last closer. Where two readings fit, neither is taken.
"""

import re
from dataclasses import dataclass, field

from robust_rag.prompts import instructions as says
from robust_rag.prompts.labels import CONTEXT_NOUN, is_cue, is_rule, label
from robust_rag.prompts.questions import is_worded_as_question, might_be_question

_INLINE_CONTEXT = re.compile(rf"\b{CONTEXT_NOUN}(?: below| provided)?:(?= |$)", re.IGNORECASE)
_INLINE_QUESTION = re.compile(r"\b(?:question|query)(?: [\w ]{1,60}+)?:(?= |$)", re.IGNORECASE)
_RUN_ON = re.compile(r"(?<=[^\s#]) (?=(?:Context|Question|Query):|<(?:context|question)>)")
_RUN_ON_CUE = re.compile(r"(?<=[^\s#])(?<!Helpful) (?=(?:Helpful )?Answer: ?$)")
_PRINTED_DOCUMENTS = ("[Document(", "[(Document(", "page_content='")
_AFTER_EXISTING = re.compile(r"\nWe have the opportunity to refine|Below are several numbered")
_UNCLOSED_RULE = "make up an answer.\n----------------\n"
_CHAT_ENGINE_HEAD = "Here are the relevant documents for the context:"
_CHAT_ENGINE_TAIL = "\n  Instruction: "


class UnsureError(Exception):
    """A prompt cannot be read with certainty; the message is the reason."""


@dataclass
class Layout:
    """The parts of one message."""

    context: str = ""
    question: str | None = None
    existing_answer: str | None = None
    instructions: list[str] = field(default_factory=list)
    """Lines that are surely the template's."""
    borderline: list[str] = field(default_factory=list)
    """Instructions at an unmarked edge of the context, which a passage could have written."""


def find_layout(text: str, *, holds_question: bool) -> Layout | None:
    """The parts of a message, or None if it has no context.

    Without `holds_question` the question is in another message, and none is looked for.
    """
    layout = Layout()
    text = without_example(text.replace("\r\n", "\n")).strip()
    lines = _take_existing_before(text, layout).split("\n")
    if holds_question:
        lines[-1:] = _RUN_ON_CUE.sub("\n", _RUN_ON.sub("\n", lines[-1])).split("\n")
    opened = _open(lines, layout)
    if opened is None:
        return None
    body, closer = opened
    head, layout.instructions = layout.instructions, []
    body = _take_existing_after(body, "\n".join(head), layout)
    if _UNCLOSED_RULE in text[: len(text) - len("\n".join(body)) + 1]:
        closer = ""
    body, tail = _close(body, closer, "\n".join(head), holds_question)
    if holds_question:
        head, before = _take_question(head, bare=False)
        if tail is None:
            body, tail = _split_open_ended(body, asked=before is not None)
        tail, after = _take_question(tail, bare=True)
        if before is not None and after is not None and before != after:
            raise UnsureError("more than one question")
        layout.question = after if before is None else before
    if tail is None or not closer:
        body = _peel(body, layout)
    layout.context = "\n".join(body).strip()
    layout.instructions = head + (tail or [])
    return layout


def without_example(text: str) -> str:
    """Cut the worked example out of a citation prompt."""
    first, _, rest = text.lstrip().partition("\n")
    _, found, after = rest.partition("\nNow it's your turn. ")
    if found and first.endswith(" For example:"):
        return f"{first.removesuffix(' For example:')}\n{after}"
    return text


def _take_existing_before(text: str, layout: Layout) -> str:
    """Cut out an answer so far that stands before the context."""
    lines = text.split("\n")
    for at, line in enumerate(lines[:4]):
        found = label(line)
        if found.kind == "context" or is_rule(line) or (at and not line.strip()):
            break
        if found.kind == "existing":
            rest = "\n".join([found.rest, *lines[at + 1 :]])
            ends = list(_AFTER_EXISTING.finditer(rest))
            if len(ends) != 1:
                raise UnsureError("cannot tell where the existing answer ends")
            layout.existing_answer = rest[: ends[0].start()].strip()
            return "\n".join([*lines[:at], rest[ends[0].start() :].lstrip()])
    return text


def _take_existing_after(body: list[str], head: str, layout: Layout) -> list[str]:
    """Cut out an answer so far that follows the context."""
    engine = _CHAT_ENGINE_HEAD in head and any("Instruction: Refine" in line for line in body)
    if layout.existing_answer is not None or not (engine or says.is_refining(head)):
        return body
    starts = [at for at, line in enumerate(body) if label(line).kind == "existing"]
    if not starts:
        return body
    ends = [
        at
        for at, line in enumerate(body)
        if is_rule(line) or is_cue(line) or label(line).kind == "instructions"
    ]
    start, end = starts[0], ends[-1] if ends else 0
    if len(starts) > 1 or end < start:
        raise UnsureError("cannot tell where the existing answer ends")
    layout.existing_answer = "\n".join([label(body[start]).rest, *body[start + 1 : end]]).strip()
    return body[:start] + body[end + is_rule(body[end]) :]


def _open(lines: list[str], layout: Layout) -> tuple[list[str], str] | None:
    """Move the lines above the context into `layout`; give the rest, and the closer due."""
    head = layout.instructions
    pointer: int | None = None  # the first line that speaks of the context
    sure = 0  # lines up to here are the template's, whatever follows
    asking = False
    for at, line in enumerate(lines):
        found = label(line)
        if found.kind == "context" and (pointer is None or _vouched(lines[sure:at], found.name)):
            head += lines[:at]
            return _unwrap([found.rest, *lines[at + 1 :]], found.closer)
        if found.rest.startswith(_PRINTED_DOCUMENTS) and not found.kind:
            break
        if asking or found.kind == "question":
            asking = not found.rest or (asking and bool(line.strip()) and is_rule(line))
            sure = at + 1
            continue
        if pointer is not None and not _carries_on(lines[at - 1], line):
            break
        inline = _INLINE_CONTEXT.search(line)
        if inline and says.points_to_context(line[: inline.end()]):
            rest = line[inline.end() :]
            if not is_worded_as_question(rest[-1:]) and (pointer is None or at == sure):
                head += [*lines[:at], line[: inline.end()]]
                return _unwrap([rest, *lines[at + 1 :]], "")
        if pointer is None and says.points_to_context(line):
            pointer = at
        if pointer in (None, at) or (at == sure and line.strip()):
            sure = at + 1
    else:
        at = len(lines)
    printed = at < len(lines) and lines[at].lstrip().startswith(_PRINTED_DOCUMENTS)
    if pointer is None and not printed:
        return None
    head += lines[:sure]
    while sure < at and (not lines[sure].strip() or says.is_instruction(lines[sure])):
        layout.borderline.append(lines[sure])
        sure += 1
    body = lines[sure:]
    if all(says.is_directive(line) or _is_furniture(line) for line in body):
        return None
    later = next((i for i, line in enumerate(body) if label(line).name == "context"), 0)
    if says.demands_format("\n".join(body[:later])):
        raise UnsureError("cannot tell where the context starts")
    return _unwrap(body, "")


def _is_furniture(line: str) -> bool:
    found = label(line)
    return not found.rest or (not found.kind and line.rstrip().endswith(":"))


def _carries_on(previous: str, line: str) -> bool:
    """Whether a line after the first mention of the context can still be the template's."""
    return (
        _is_furniture(line)
        or label(line).kind == "instructions"
        or says.is_directive(line)
        or says.continues(previous, line)
        or says.points_to_context(line[:200])
        and "answer" in line.lower()
    ) and label(line).kind != "context"


def _vouched(between: list[str], name: str) -> bool:
    """Whether a context label is the template's, rather than a line in an unmarked passage."""
    lines = [line for line in between if line.strip()]
    if not lines or any(map(says.is_instruction, lines)):
        return True
    return "context" in name or label(lines[0]).kind == "instructions"


def _unwrap(body: list[str], closer: str) -> tuple[list[str], str]:
    """Step over the tag or rule that opens a context."""
    start = next((at for at, line in enumerate(body) if line.strip()), len(body))
    body = body[start:]
    if closer or not body:
        return body, closer
    found = label(body[0])
    if is_rule(body[0]):
        rule = body[0].strip()
        return body[1:], "```" if rule.startswith("```") else rule
    if found.kind == "context" and (not found.rest or found.name == "context"):
        if found.name.split()[-1] not in ("document", "passage", "source") or not found.closer:
            return [found.rest, *body[1:]], found.closer
    return body, ""


def _close(
    body: list[str], closer: str, head: str, holds_question: bool
) -> tuple[list[str], list[str] | None]:
    """The context and what follows its last closer; None there if its end is not marked."""
    text = "\n".join(body)
    if closer.startswith("</"):
        context, found, tail = text.rpartition(closer)
        if not found:
            raise UnsureError("the context's tag is not closed")
        if closer in ("</document>", "</passage>", "</source>"):
            context = f"<{closer[2:]}{context}{closer}"
        return context.split("\n"), tail.split("\n")
    if _CHAT_ENGINE_HEAD in head and _CHAT_ENGINE_TAIL in f"\n{text}":
        context, _, tail = f"\n{text}".rpartition(_CHAT_ENGINE_TAIL)
        return context.split("\n"), tail.split("\n")
    ends = [at for at, line in enumerate(body) if closer and line.strip() == closer]
    if ends:
        after = body[ends[-1] + 1 :]
        first = next((line for line in after if line.strip()), "")
        alone = holds_question and sum(not _is_furniture(line) for line in after) == 1
        if alone or not first or label(first).kind or says.is_directive(first):
            return body[: ends[-1]], after
    return body, None


def _question_on(line: str) -> str | None:
    """What follows a question's label, or a colon as in "Now answer the question: ..."."""
    found = label(line)
    if found.kind == "question":
        return found.rest
    if found.kind or not says.is_directive(line):
        return None
    inline = _INLINE_QUESTION.search(line)
    if inline is None or "answer" not in line[: inline.end()].lower():
        return None
    rest = line[inline.end() :].strip()
    return rest if rest or not says.points_to_context(inline[0]) else None


def _split_open_ended(body: list[str], *, asked: bool) -> tuple[list[str], list[str]]:
    """Find the end of a context that nothing closes. `asked`: a question stood before it."""
    filled = [at for at, line in enumerate(body) if line.strip() and not is_cue(line)]
    last = filled[-1] if filled else 0
    marks = [at for at in filled if _question_on(body[at]) is not None]
    if marks:
        mark = marks[-1]
        answered = any(label(body[at]).kind == "answer" for at in filled if at > mark)
        if not answered:
            return body[:mark], body[mark:]
    if filled and is_worded_as_question(body[last].rstrip()[-1:]):
        if asked or marks or not last or body[last - 1].strip():
            raise UnsureError("cannot tell the question from the context")
        return body[:last], body[last:]
    return body, []


def _take_question(lines: list[str], *, bare: bool) -> tuple[list[str], str | None]:
    """Take the one question out of the template's lines.

    With `bare`, a line that is no instruction may be the question without a question mark.
    """
    kept: list[str] = []
    found: list[str] = []
    strays: list[str] = []
    waiting = False
    for line in lines:
        marked, question = label(line), _question_on(line)
        if question is not None:
            if marked.kind != "question":
                kept.append(line.rstrip().removesuffix(question))
            found.append(question.removesuffix(marked.closer).strip())
            waiting = not question
        elif not marked.rest or is_rule(line) or re.fullmatch(r"</[\w-]+>", marked.rest):
            waiting = waiting and not marked.kind and not marked.rest.startswith("<")
        elif marked.kind == "answer" and not says.is_instruction(marked.rest):
            raise UnsureError("the prompt holds an example or an answer")
        elif waiting:
            found[-1], waiting = re.sub(r"</[\w-]+>$", "", line.strip()), False
        elif _is_stray(line, kept[-1] if kept else "", after_question=bool(found), bare=bare):
            strays.append(line.strip())
        else:
            kept.append(line)
    candidates = found + strays
    if len(set(candidates)) > 1 or any(_INLINE_QUESTION.search(q) for q in candidates):
        raise UnsureError("cannot tell the question from the text around it")
    return kept, candidates[0] if candidates else None


def _is_stray(line: str, previous: str, *, after_question: bool, bare: bool) -> bool:
    """Whether an unlabelled line could be the question, or more of it."""
    if label(line).kind == "instructions" or line.lstrip().startswith("#"):
        return False
    if line.rstrip().endswith(("?", "？")):
        return True
    if says.continues(previous, line) or says.points_to_context(line) or says.is_refining(line):
        return False
    if after_question or bare:
        return not says.is_directive(line) and not says.demands_format(line)
    return might_be_question(line) and not line.lstrip().startswith(("-", "*"))


def _peel(body: list[str], layout: Layout) -> list[str]:
    """Move the instructions at the end of an unclosed context into `layout.borderline`."""
    end = len(body)
    while end and (_ends_template(body[end - 1]) or says.is_instruction(label(body[end - 1]).rest)):
        end -= 1
    start = end
    while start and says.is_directive(body[start - 1]):
        start -= 1
    if start and label(body[start - 1]).kind == "instructions":
        if any(map(says.is_instruction, body[start:])):
            end = start - 1
    layout.borderline += body[end:]
    return body[:end]


def _ends_template(line: str) -> bool:
    found = label(line)
    rule = is_rule(line) and line.strip()[0] in "-="
    return rule or (not found.rest and found.kind in ("", "answer", "instructions"))
