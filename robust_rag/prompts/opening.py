"""Find where a message's context starts."""

import re
from typing import NamedTuple

from robust_rag.prompts import instructions as says
from robust_rag.prompts.labels import CONTEXT_NOUN, UnsureError, is_rule, label
from robust_rag.prompts.questions import ends_as_question

ITEM_CLOSERS = ("</document>", "</passage>", "</source>")

_INLINE = re.compile(rf"\b{CONTEXT_NOUN}(?: below| provided)?:(?= |$)", re.IGNORECASE)
_AHEAD = re.compile(r"\b(?:following|below)\b", re.IGNORECASE)
_FIRST_PASSAGE = re.compile(r"\[\(?Document\(|page_content='|(?:Document|Passage|Source) [01]:")
_UNSURE = "cannot tell where the context starts"


class Opening(NamedTuple):
    head: list[str]
    """Lines that are surely the template's."""
    borderline: list[str]
    """Instructions above an unmarked context, which a passage could have written."""
    body: list[str]
    """The context and everything after it."""
    closer: str
    """The tag or rule that would end the context, if one opened it."""
    sealed: bool = False
    """The closer is a tag that no passage could have opened."""


def find_opening(lines: list[str], *, holds_question: bool) -> Opening | None:
    """Open at the first label that is the template's, or else after the instructions."""
    pointer: int | None = None  # the first line that speaks of the context
    sure = 0  # the lines before this are the template's, whatever follows
    asking = False
    for at, line in enumerate(lines):
        found = label(line)
        if found.kind == "context":
            if pointer is None and not _introduces(lines[:at], found.name):
                raise UnsureError(_UNSURE)
            if pointer is not None and not _vouches(lines[sure:at], found.name):
                break
            first = line if found.name == "source" and not found.closer else found.rest
            body, closer = _unwrap([first, *lines[at + 1 :]], found.closer)
            sealed = bool(found.closer) and not _announces(lines, pointer, sure)
            return Opening(*_split_head(lines[:at], pointer, sure), body, closer, sealed)
        if _FIRST_PASSAGE.match(line.lstrip()):
            if pointer is None and _introduces(lines[:at], ""):
                return Opening(lines[:at], [], lines[at:], "")
            break
        if asking or found.kind == "question":
            if pointer is not None and (not holds_question or is_answered(lines, at)):
                break
            asking, sure = not found.rest, at + 1
            continue
        asks = holds_question and ends_as_question(line)
        if pointer is not None and not asks and not _carries_on(lines[at - 1], line):
            break
        inline = _INLINE.search(line)
        lead, rest = (line[: inline.end()], line[inline.end() :]) if inline else ("", "")
        if says.points_to_context(lead) and not asks:
            if pointer is not None and not _vouches(lines[sure:at], lead.lower()):
                break
            head, borderline = _split_head(lines[:at], pointer, sure)
            (borderline or head).append(lead)
            return Opening(head, borderline, *_unwrap([rest, *lines[at + 1 :]], ""))
        if pointer is None:
            pointer, sure = at if says.points_to_context(line) else None, at + 1
        elif at == sure and (says.continues(lines[at - 1], line) or says.is_about_reply(line)):
            sure = at + 1
    return None if pointer is None else _open_unmarked(lines, pointer, sure)


def is_answered(lines: list[str], at: int) -> bool:
    """Whether the question on a line has its answer under it, as in an FAQ."""
    below = next((label(line) for line in lines[at + 1 : at + 3] if line.strip()), label(""))
    return below.kind == "answer" and bool(below.rest)


def _announces(lines: list[str], pointer: int | None, sure: int) -> bool:
    """Whether the instructions say that context follows, so that it may start unmarked."""
    return pointer is not None and _AHEAD.search("\n".join(lines[pointer:sure])) is not None


def _split_head(head: list[str], pointer: int | None, sure: int) -> tuple[list[str], list[str]]:
    if _announces(head, pointer, sure) and any(line.strip() for line in head[sure:]):
        return head[:sure], head[sure:]
    return head, []


def _open_unmarked(lines: list[str], pointer: int, sure: int) -> Opening | None:
    start = sure
    while start < len(lines) and (not lines[start].strip() or says.is_instruction(lines[start])):
        start += 1
    body = lines[start:]
    if all(says.is_directive(line) or _is_heading(line) for line in body):
        return None
    said = says.sentences(lines[pointer])
    said = said[next((at for at, s in enumerate(said) if says.points_to_context(s)), 0) :]
    introduces = says.is_directive(said[0]) or _AHEAD.search(said[0])
    runs_on = any(": " in s or not (says.is_directive(s) or says.mentions_reply(s)) for s in said)
    later = next((at for at, line in enumerate(body) if label(line).name == "context"), 0)
    if not introduces or runs_on or says.demands_format("\n".join(body[:later])):
        raise UnsureError(_UNSURE)
    return Opening(lines[:sure], lines[sure:start], *_unwrap(body, ""))


def _is_heading(line: str) -> bool:
    """Whether a line is blank, or only announces what follows."""
    found = label(line)
    return not found.rest or (not found.kind and found.rest.endswith(":"))


def _carries_on(previous: str, line: str) -> bool:
    """Whether a line after the first mention of the context can still be the template's."""
    if _is_heading(line) or label(line).kind == "instructions":
        return True
    return says.is_directive(line) or says.continues(previous, line)


def _introduces(head: list[str], name: str) -> bool:
    """Whether the lines above a label are a template's, rather than unmarked passages."""
    firsts = [
        line for above, line in zip(["", *head], head, strict=False) if line and not above.strip()
    ]
    return "context" in name or all(
        says.is_directive(line) or label(line).kind or ends_as_question(line) or line[0] in "#<"
        for line in firsts
    )


def _vouches(between: list[str], name: str) -> bool:
    """Whether the lines since the first instruction lead up to a label of the template's."""
    lines = [line for line in between if line.strip()]
    if not lines or "context" in name or label(lines[0]).kind == "instructions":
        return True
    return any(map(says.is_about_reply, lines))


def _unwrap(body: list[str], closer: str) -> tuple[list[str], str]:
    """Step over the tag, rule or second label that opens a context."""
    body = body[next((at for at, line in enumerate(body) if line.strip()), len(body)) :]
    if closer or not body:
        return body, closer
    first, found = body[0].strip(), label(body[0])
    if is_rule(first):
        return body[1:], "```" if first.startswith("```") else first
    if found.kind == "context" and found.closer not in ITEM_CLOSERS:
        if found.closer:
            return [found.rest, *body[1:]], found.closer
        if not found.rest or found.name == "context":
            rest = [found.rest, *body[1:]] if found.rest else body[1:]
            return _unwrap(rest, "") if rest and is_rule(rest[0]) else (rest, "")
    return body, ""
