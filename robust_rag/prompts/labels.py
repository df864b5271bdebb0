"""The labels, headings, tags and rules that mark the parts of a prompt."""

import re
from typing import NamedTuple

CONTEXT_NOUN = (
    r"(?:contexts?|documents?|docs|sources?|passages?|excerpts?|snippets?|extracts|chunks"
    r"|background|search[ _]results?|knowledge[ _-]?base|references?|evidence|articles?"
    r"|information|texts?|facts|notes|content|materials?|documentation)"
)
_QUALIFIER = (
    r"(?:the|some|new|more|additional|relevant|retrieved|provided|given|supporting|related"
    r"|reference|source|background|context|web|following|here is|here are|here's)"
)
_NAMES = {
    "context": rf"(?:{_QUALIFIER} ){{0,4}}{CONTEXT_NOUN}(?: is| are)?(?: below)?",
    "question": (
        r"(?:(?:the|my|user|user's|customer|original|current|here is|here's) ){0,3}"
        r"(?:question|query|q)(?: is(?: as follows)?)?"
    ),
    "answer": (
        r"(?:(?:your|helpful|final|short|new|refined|concise|detailed) )?"
        r"(?:answer|response|reply|a|assistant|ai|output)"
    ),
    "existing": r"(?:we have provided an )?(?:existing|original|previous|current) answer",
    "history": r"(?:chat|conversation) history|(?:previous|current) conversation",
    "instructions": r"(?:instructions?|rules|guidelines|task|role|requirements|style|tone)",
}
_KIND = re.compile("|".join(f"(?P<{kind}>{name})" for kind, name in _NAMES.items()))
_NAME = r"(?P<name>[A-Za-z][\w' -]{0,48}+)"
_FORMS = [
    re.compile(form)
    for form in (
        r"<(?P<name>[A-Za-z][\w-]{0,40}+)(?: [^<>]{0,200}+)?>",
        rf"(?:#{{1,6}} ?)?\*\*{_NAME}(?::\*\*|\*\*:|\*\*$)",
        rf"#{{1,6}} ?{_NAME}(?::|#*+$)",
        rf"\[{_NAME}\](?::|$)",
        r"[-=]{2,40}+ ?(?P<name>[A-Za-z][\w' ]{0,48}+)[-=]{2,40}+$",
        rf"{_NAME}:",
        r"(?P<name>[A-Z][A-Z ]{4,30}+)$",
    )
]
_RULE = re.compile(r"([-=_*~#])\1{2,}+|```\w{0,20}|\"\"\"|'''")


class UnsureError(Exception):
    """A prompt cannot be read with certainty; the message is the reason."""


class Label(NamedTuple):
    """What a line opens. A line with no label has the kind "" and is all `rest`."""

    kind: str
    rest: str
    name: str = ""
    closer: str = ""
    """The closing tag, where the label is an XML tag."""


def label(line: str) -> Label:
    line = line.strip()
    for form in _FORMS:
        if found := form.match(line):
            name = found["name"].replace("_", " ").replace("-", " ").strip().lower()
            if kind := _KIND.fullmatch(name):
                closer = f"</{found['name']}>" if line[0] == "<" else ""
                return Label(kind.lastgroup or "", line[found.end() :].strip(), name, closer)
    return Label("", line)


def has_label(text: str, kind: str) -> bool:
    return any(label(line).kind == kind for line in text.split("\n"))


def is_rule(line: str) -> bool:
    """Whether a line is only a rule, a code fence or triple quotes."""
    return _RULE.fullmatch(line.strip()) is not None


def is_cue(line: str) -> bool:
    """Whether a line only invites the reply, as "Answer:" does."""
    found = label(line)
    return found.kind == "answer" and not found.rest
