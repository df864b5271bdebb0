"""Take passages, or parts of them, out of the messages that show them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from robust_rag.answer import Message
from robust_rag.prompts.instructions import is_directive
from robust_rag.prompts.parser import ParsedPrompt
from robust_rag.text import Slice

_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")
_BETWEEN_MESSAGES = "\n\0\n"
_TEMPLATE_LINE = 250  # characters

_STYLES: tuple[Callable[[str], set[str]], ...] = (
    lambda text: {text},
    # `repr` escapes an apostrophe only in a string that also has a quotation mark.
    lambda text: {repr(text)[1:-1], repr(f'"{text}')[2:-1]},
    lambda text: {json.dumps(text)[1:-1]},
    lambda text: {json.dumps(text, ensure_ascii=False)[1:-1]},
)
"""The forms that a line may have in a prompt: its own, or that inside a Python or a JSON string."""


def screened(
    parsed: ParsedPrompt, cuts: Mapping[int, Sequence[Slice]]
) -> tuple[ParsedPrompt, set[int]]:
    """The prompt with its messages less the `cuts`, and the passages that were not found."""
    cuts = {at: own for at, own in cuts.items() if at < parsed.shown and is_context(parsed, at)}
    if not cuts:
        return parsed, set()
    texts = [passage.text for passage in parsed.passages[: parsed.shown]]
    spared = [parsed.question, parsed.existing_answer or ""]
    messages, missing = without_slices(parsed.messages, texts, cuts, spared)
    toolbox = parsed.toolbox
    if toolbox:  # a model that may call a tool is the last that should read an instruction
        turns, _ = without_slices(toolbox.messages, texts, cuts, spared)
        toolbox = replace(toolbox, messages=turns)
    return replace(parsed, messages=messages, toolbox=toolbox), missing


def is_context(parsed: ParsedPrompt, passage: int) -> bool:
    """Where nothing marks the context's end, a last short order may be the template's own."""
    is_last = parsed.open_ended and 0 < passage == parsed.shown - 1
    text = parsed.passages[passage].text
    return not (is_last and len(text) <= _TEMPLATE_LINE and is_directive(text))


def without_slices(
    messages: Sequence[Message],
    passages: Sequence[str],
    cuts: Mapping[int, Sequence[Slice]],
    spared: Sequence[str],
) -> tuple[list[Message], set[int]]:
    """The messages less the `cuts` of each passage, and the passages that were not found.

    A template's own text stays, and so do the numbers and sources between passages. A line that is
    also part of a `spared` text, such as the question, is not surely context, and stays.
    """
    whole = _BETWEEN_MESSAGES.join(message["content"] for message in messages)
    pieces = [
        [own for own in _pieces(text, cuts.get(at, ())) if not any(own[0] in s for s in spared)]
        for at, text in enumerate(passages)
    ]
    missing = set()
    removed = _cut_places(whole, [piece for own in pieces for piece in own])
    if removed is None:  # a template may have put the passages in another order
        found = {at: _cut_places(whole, pieces[at]) for at in cuts}
        missing = {at for at, places in found.items() if places is None}
        removed = [place for places in found.values() for place in places or ()]

    contents, start = [], 0
    for message in messages:
        end = start + len(message["content"])
        own = [(first - start, last - start) for first, last in removed if start <= first < end]
        contents.append(_without(message["content"], own))
        start = end + len(_BETWEEN_MESSAGES)
    return list(_with_contents(messages, contents)), missing


def _with_contents(messages: Sequence[Message], contents: Sequence[str]) -> Iterator[Message]:
    """A tool may have given one result twice, and its passages were then found only once."""
    pairs = list(zip(messages, contents, strict=True))
    edits = {old["content"]: new for old, new in pairs if new != old["content"]}
    for message, content in pairs:
        content = edits.get(message["content"], content) if message["role"] == "tool" else content
        yield message | Message(role=message["role"], content=content)


def _pieces(text: str, cuts: Sequence[Slice]) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is cut. A template may respace lines or put others between them."""
    edges = [0, *(edge for cut in cuts for edge in cut), len(text)]
    for number, (start, end) in enumerate(pairwise(edges)):
        for line in _LINE.findall(text[start:end]):
            yield line, number % 2 == 1


def _cut_places(prompt: str, pieces: Sequence[tuple[str, bool]]) -> list[Slice] | None:
    """None if the pieces are not all there, in order and in one style."""
    for style in _STYLES:
        if (places := _shortest_run(prompt, [style(text) for text, _ in pieces])) is not None:
            return [place for place, (_, is_cut) in zip(places, pieces, strict=True) if is_cut]
    return None


def _shortest_run(prompt: str, lines: Sequence[set[str]]) -> list[Slice] | None:
    """Going backwards passes over an earlier turn that shows the same passages. Going forwards
    again passes over a template's line that a passage has copied."""
    position = len(prompt)
    for forms in reversed(lines):
        position = max(prompt.rfind(form, 0, position) for form in forms)
        if position < 0:
            return None
    places = []
    for forms in lines:
        found = ((prompt.find(form, position), len(form)) for form in forms)
        start, size = min(own for own in found if own[0] >= 0)
        position = start + size
        places.append((start, position))
    return places


def _without(content: str, cuts: Sequence[Slice]) -> str:
    """Of the white space around a cut, the stretch with most line breaks stays.

    After a label such as "Context:", the label's own line break does.
    """
    if not cuts:
        return content
    kept: list[str] = []
    gaps: list[str] = []  # the white space since the last kept text
    position = 0
    for start, end in [*sorted(cuts), (len(content), len(content))]:
        between = content[position:start]
        position = max(end, position)
        before, text, after = (
            between.partition(between.strip()) if between.strip() else (between, "", "")
        )
        gaps.append(before)
        if not text:
            continue
        if kept:
            follows_a_label = kept[-1].endswith(":") and "\n" in gaps[0]
            kept.append(gaps[0] if follows_a_label else max(gaps, key=_size))
        kept.append(text)
        gaps = [after]
    return "".join(kept)


def _size(space: str) -> tuple[int, int]:
    return space.count("\n"), len(space)
