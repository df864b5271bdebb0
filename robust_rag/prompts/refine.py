"""Cut out of a prompt what is neither instruction nor context: an answer so far, an example."""

import re

from robust_rag.prompts.labels import UnsureError, is_cue, is_rule, label

_AFTER_EXISTING = re.compile(r"\nWe have the opportunity to refine|Below are several numbered")
_UNSURE = "cannot tell where the existing answer ends"


def without_example(text: str) -> str:
    """A citation prompt without its worked example."""
    first, _, rest = text.lstrip().partition("\n")
    _, found, after = rest.partition("\nNow it's your turn. ")
    if found and first.endswith(" For example:"):
        return f"{first.removesuffix(' For example:')}\n{after}"
    return text


def take_existing_before(lines: list[str]) -> tuple[list[str], str | None]:
    """A prompt's lines without an answer so far that stands at their top, and that answer."""
    for at, line in enumerate(lines[:2]):
        found = label(line)
        if found.kind == "existing" and found.name.startswith("we have"):
            rest = "\n".join([found.rest, *lines[at + 1 :]])
            ends = [end.start() for end in _AFTER_EXISTING.finditer(rest)]
            if len(ends) != 1:
                raise UnsureError(_UNSURE)
            return lines[:at] + rest[ends[0] :].lstrip().split("\n"), rest[: ends[0]].strip()
    return lines, None


def take_existing_after(body: list[str]) -> tuple[list[str], str | None]:
    """The same for an answer that follows the context and runs to the last rule or cue."""
    starts = [at for at, line in enumerate(body) if label(line).kind == "existing"]
    if not starts:
        return body, None
    ends = (at for at, line in enumerate(body) if _ends_existing(line))
    start, end = starts[0], max(ends, default=0)
    asks = any(label(line).kind == "question" for line in body[start:end])
    if len(starts) > 1 or end < start or asks:
        raise UnsureError(_UNSURE)
    existing = "\n".join([label(body[start]).rest, *body[start + 1 : end]]).strip()
    return body[:start] + body[end + is_rule(body[end]) :], existing


def _ends_existing(line: str) -> bool:
    return is_rule(line) or is_cue(line) or label(line).kind == "instructions"
