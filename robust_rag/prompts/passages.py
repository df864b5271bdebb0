"""Split a context that arrives as one string into passages with their sources."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from robust_rag.answer import Passage
from robust_rag.metadata import passage_with
from robust_rag.prompts.labels import is_rule

_SOURCE_KEYS = ("file_name", "file_path", "source", "url", "title")
BOOKKEEPING = frozenset(
    {"file_name", "file_path", "file_type", "file_size", "page", "page_label", "creation_date"}
    | {"last_modified_date", "last_accessed_date", "source", "url"}
)
_FIELD = re.compile(r"(\w[\w ]{0,40}+): (.*)")
_NUMBER = re.compile(
    r"(?:#{1,6} )?\[?((?:source|document|passage|doc|result) \[?\d{1,4}+)(?:\]:?|:|$)"
    r"|(\[\d{1,4}\]):?(?= |$)",
    re.IGNORECASE,
)
_NAME_WORDS = 5
"""A longer value is no mere name or number, and is checked with the passage."""
_HEADING = re.compile(r"#{1,6} ")
_FULL_STOP = re.compile(r"[^\W\d]{2}[.!]\s|\d[.!]\n")
_BLOCK = re.compile(r"\s|[-*+•>|`]|\d{1,3}[.)] ")
_STRING = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_REPR_TOKEN = re.compile(
    rf"(?P<new>Document\()|'priority': (?P<priority>-?\d+)"
    r"|'date': datetime\.date(?:time)?\((?P<date>\d+, \d+, \d+)"
    rf"|(?:(?P<key>page_content=|'\w{{1,20}}': ))?(?P<value>{_STRING})",
    re.S,
)
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4}|[nrt\\'\"])")
_ITEM = re.compile(r"<(document|doc|passage|source|result|chunk)( [^<>]{0,500}+)?>")
_ATTRIBUTE = re.compile(r"""(\w{1,20})=["']([^"']*+)""")
_INNER_TAG = re.compile(
    r"(?m)^ *+<(?:document_contents?|content|text)>|</(?:document_contents?|content|text)> *+$"
)
_SOURCE_TAG = re.compile(r"<(source|title|url)>([^<]*+)</\1>")


def split_context(context: str) -> tuple[Passage, ...]:
    """The passages in `context`. Boundaries are a guess; only bookkeeping is ever left out."""
    text = context.replace("\r\n", "\n").strip()
    if text.startswith("```") and text.count("```") == 2 and text.endswith("```"):
        text = text[3:-3].strip()
    if text.startswith(("[Document(", "[(Document(")) and text.endswith(")]") and "\n" not in text:
        passages = _from_reprs(text)
    elif text.startswith("page_content='"):
        passages = _from_printed(text)
    elif (item := _ITEM.match(text)) and text.endswith(f"</{item[1]}>"):
        passages = _from_tags(text, f"</{item[1]}>")
    else:
        passages = _from_paragraphs("" if text == "[]" else text)
    return tuple(replace(p, text=p.text.strip()) for p in passages if p.text.strip())


def _source(fields: dict[str, str]) -> str | None:
    return next((fields[key] for key in _SOURCE_KEYS if fields.get(key)), None)


def _repr_fields(text: str) -> list[dict[str, str]]:
    """The string fields of each `Document(...)`, after those that stand before the first."""
    documents: list[dict[str, str]] = [{}]
    for token in _REPR_TOKEN.finditer(text):
        if token["new"]:
            documents.append({})
        elif token.lastgroup in ("priority", "date"):
            documents[-1][token.lastgroup] = token[token.lastgroup].replace(", ", "-")
        elif token["key"]:
            documents[-1][token["key"].strip("': ")] = _unescape(token["value"][1:-1])
    return documents


def _unescape(literal: str) -> str:
    return _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), literal)


def _from_reprs(text: str) -> Iterator[Passage]:
    """`repr` escapes a text, so the metadata beside it is surely the caller's."""
    for fields in _repr_fields(text):
        yield passage_with(fields.get("page_content=", ""), _source(fields), fields)


def _from_printed(text: str) -> Iterator[Passage]:
    """`str(Document)` does not escape its text."""
    for printed in f"\n{text}".split("\npage_content='")[1:]:
        printed = printed.rstrip()
        body, found, metadata = printed.rpartition("' metadata={")
        if found and printed.endswith("}"):
            yield Passage(body, _source(_repr_fields(metadata)[0]))
        else:
            yield Passage(printed.removesuffix("'"))


def _from_tags(text: str, closer: str) -> Iterator[Passage]:
    for item in map(str.strip, text.split(closer)):
        opener = _ITEM.match(item)
        body = item[opener.end() :] if opener else item
        fields = dict(_ATTRIBUTE.findall(opener[0] if opener else ""))
        if tag := _SOURCE_TAG.match(body.lstrip()):
            fields[tag[1]], body = tag[2].strip(), body.lstrip()[tag.end() :]
        yield Passage(_INNER_TAG.sub("", body), _source(fields))


def _from_paragraphs(text: str) -> Iterator[Passage]:
    """A paragraph is a passage, unless a number or metadata above it has opened one.

    A heading goes with the paragraph below it, and so does a line that ends in a colon. After
    other text, either may be where a chunk was cut, and then only a list or a table follows on.
    """
    source: str | None = None
    held: list[str] = []
    has_body = False
    for lines, following in pairwise([*_paragraphs(text), [""]]):
        number = _NUMBER.match(lines[0].strip())
        header = None if number else _metadata(lines)
        if header or (has_body and (number or source is None)):
            yield Passage("\n\n".join(held), source)
            source, held = None, []
        if header:
            source, facts, lines = header
            held += ["\n".join(facts)] if facts else []
        elif number:
            source = number[2] or number[1].replace("[", "")
            lines = [lines[0].strip()[number.end() :], *lines[1:]]
        has_body = bool(lines) and not _introduces(lines, following[0])
        if body := "\n".join(lines).strip():
            held.append(body)
    yield Passage("\n\n".join(held), source)


def _introduces(lines: list[str], next_line: str) -> bool:
    *earlier, last = (line.strip() for line in lines)
    if not (last.endswith(":") or _HEADING.match(last)):
        return False
    has_a_sentence = _FULL_STOP.search("\n".join([*earlier, last])) is not None
    return not has_a_sentence or _BLOCK.match(next_line) is not None


def _paragraphs(text: str) -> Iterator[list[str]]:
    lines: list[str] = []
    for line in text.split("\n"):
        gap = not line.strip() or (not lines and is_rule(line) and line.strip()[0] in "-=")
        if lines and (gap or _NUMBER.match(line.strip())):
            yield lines
            lines = []
        if not gap:
            lines.append(line)
    if lines:
        yield lines


def _metadata(lines: list[str]) -> tuple[str | None, list[str], list[str]] | None:
    """From opening `key: value` lines: the source, those that may hold facts, and the rest."""
    fields: dict[str, str] = {}
    facts: list[str] = []
    rest: list[str] = []
    for at, line in enumerate(lines):
        found = _FIELD.fullmatch(line.strip())
        if found is None or found[1].lower() == "content":
            rest = [found[2] if found else line, *lines[at + 1 :]]
            break
        fields[found[1].lower()] = found[2]
        if found[1].lower() not in BOOKKEEPING or len(found[2].split()) > _NAME_WORDS:
            facts.append(found[0])
    source = _source(fields)
    return (source, facts, rest) if source or fields.keys() & BOOKKEEPING else None
