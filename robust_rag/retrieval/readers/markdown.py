"""Markdown and MDX. The markup of prose stays, since language models read it well."""

import logging
import re
import tomllib
from collections.abc import Iterator, Sequence
from itertools import starmap, zip_longest
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import yaml
from lxml.html.defs import tags as html_tags
from markdown_it import MarkdownIt
from markdown_it.token import Token

from robust_rag.retrieval.readers.decoding import decode, whole
from robust_rag.retrieval.sections import (
    IMPLIED_LEVEL,
    Block,
    Document,
    Heading,
    could_be_heading,
    sections,
    title_heading,
)
from robust_rag.retrieval.tables import table_text
from robust_rag.retrieval.text import ORDINAL_ENDINGS, one_line, without_unseen
from robust_rag.retrieval.trust import TrustReader
from robust_rag.retrieval.webpage import title_and_blocks

log = logging.getLogger(__name__)

_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+)[ \t]*\n(.*?\n)\1[ \t]*(?:\n|\Z)", re.DOTALL)
_INLINE_FILE = re.compile(r"data:[\w/+.-]{1,60};base64,[A-Za-z0-9+/=]+")
_BOLD_LINE = re.compile(r"(\*\*|__)([^*_]+)\1")
_MDX_CODE = re.compile(r"import .*['\"{]|export (?:const|default|function|let|\{)")
_MDX_COMMENT = re.compile(r"\{/\*.*?\*/\}", re.DOTALL)
_CONTINUED = "\0"
_WRAPPED_CHARS = 60  # a shorter line was ended on purpose
_MDX_INDENT = re.compile(r"^ {4,}(?=#{2,6} |\|)", re.MULTILINE)
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_LIST_MARKER = re.compile(r"^[> \t]*(?:[-*+]|\d+[.)]) ")
_BARE_TAG = re.compile(r"<(\w+)>")
_TAG_NAME = re.compile(r"<(/?\w+)")
_STRUCK = ("del", "/del", "s", "/s", "strike", "/strike")
_TAG_SIGNS = {"sup": "^", "br": " "} | dict.fromkeys(_STRUCK, "~~")

_BLOCKS = MarkdownIt("commonmark").enable("table").disable("inline")
_MDX_BLOCKS = MarkdownIt("commonmark").enable("table").disable(["inline", "code", "html_block"])
_INLINE = MarkdownIt("commonmark")


def read_markdown(file: BinaryIO, name: str) -> Iterator[Document]:
    text = _INLINE_FILE.sub("", without_unseen(decode(whole(file))))
    fields, text = _front_matter(text, name)
    blocks = list(_blocks(text, mdx=name.lower().endswith(".mdx")))
    title = _value(fields.pop("title", "")) or title_heading(blocks) or PurePosixPath(name).stem
    document = TrustReader().apply(Document(title, name, ""), fields, name)
    values = {key: _value(value) for key, value in fields.items() if key != "priority"}
    about = "\n".join(f"{key}: {value}" for key, value in values.items() if value)
    for number, section in enumerate(sections(document, blocks or [about])):
        is_first = number == 0 and about and blocks
        yield section._replace(text=f"{about}\n\n{section.text}") if is_first else section


def _blocks(text: str, *, mdx: bool) -> Iterator[Block]:
    """Headings and tables, and the source text between them."""
    if mdx:  # indentation inside a component means nothing
        text = _MDX_INDENT.sub("", _MDX_COMMENT.sub("", text))
    lines = text.split("\n")
    tokens = (_MDX_BLOCKS if mdx else _BLOCKS).parse(text)
    for token in tokens:
        if token.type == "paragraph_open" and token.map:
            _unwrap(lines, *token.map)
    done = 0
    for position, token in enumerate(tokens):
        if token.map is None or token.map[0] < done:
            continue
        start, end = token.map
        blocks: Sequence[Block]
        if token.type == "heading_open" and token.level == 0:
            blocks = [Heading(int(token.tag[1]), _plain(tokens[position + 1].content))]
        elif token.type == "table_open":
            header = _LIST_MARKER.sub("", lines[start]) if token.level else lines[start]
            rows = map(_cells, [header, *lines[start + 2 : end]])
            blocks = [_table(list(rows))]
        elif token.type == "html_block" and _is_whole_table(token.content):
            _, blocks = title_and_blocks(token.content)
        elif token.type == "html_block" and _is_comment(token.content):
            blocks = []
        elif token.type != "paragraph_open" or token.level > 0:
            continue
        elif mdx and _MDX_CODE.match(lines[start]):
            blocks = []
        elif bold := _bold_heading(tokens[position + 1]):
            blocks = [Heading(IMPLIED_LEVEL, bold)]
        else:
            continue
        yield from filter(None, [_source(lines[done:start]), *blocks])
        done = end
    yield from filter(None, [_source(lines[done:])])


def _unwrap(lines: list[str], start: int, end: int) -> None:
    """Mark the lines that go on with a sentence, since passages are cut at line ends."""
    for number in range(start + 1, end):
        line, above = lines[number].lstrip(), lines[number - 1]
        if line[:1].islower() or (above[-1:].islower() and len(above) > _WRAPPED_CHARS):
            lines[number] = _CONTINUED + line.lstrip("> ")


def _source(lines: list[str]) -> str:
    return "\n".join(lines).replace(f"\n{_CONTINUED}", " ").strip("\n")


def _table(rows: list[list[str]]) -> str:
    """Markdown requires a header, so a table that has none leaves it empty."""
    header, *body = rows
    if any(header):
        return table_text(rows, header_rows=1)
    is_bold = bool(body) and all(_BOLD_LINE.fullmatch(cell) for cell in body[0] if cell)
    return table_text(body, headerless=not is_bold)


def _cells(line: str) -> list[str]:
    """markdown-it would drop the cells of a row that is longer than the header."""
    inside = line.lstrip("> \t").rstrip().removeprefix("|").removesuffix("|")
    return [cell.strip().replace("\\|", "|") for cell in _CELL_BORDER.split(inside)]


def _is_whole_table(html: str) -> bool:
    return html.lstrip().lower().startswith("<table") and "</table>" in html.lower()


def _is_comment(html: str) -> bool:
    return html.lstrip().startswith("<!--") and not html.partition("-->")[2].strip()


def _bold_heading(paragraph: Token) -> str | None:
    bold = _BOLD_LINE.fullmatch(paragraph.content)
    return _plain(bold[2]) if bold and could_be_heading(bold[2]) else None


def _plain(markup: str) -> str:
    [inline] = _INLINE.parseInline(markup.replace("\n", " "))
    tokens = inline.children or []
    return "".join(starmap(_spelled_out, zip_longest(tokens, tokens[1:]))).strip()


def _spelled_out(token: Token, following: Token | None) -> str:
    """A token's text. A tag whose loss would change the meaning becomes a sign, as in HTML."""
    if _is_text(token):
        return token.content
    tag = _TAG_NAME.match(token.content) if token.type == "html_inline" else None
    name = tag[1].lower() if tag else ""
    if name == "sup" and following and following.content.strip() in ORDINAL_ENDINGS:
        return ""
    return _TAG_SIGNS.get(name, "")


def _is_text(token: Token) -> bool:
    """Markdown takes the end of "List<String>" for HTML."""
    if token.type == "html_inline" and (tag := _BARE_TAG.fullmatch(token.content)):
        return tag[1].lower() not in html_tags
    return token.type in ("text", "code_inline")


def _front_matter(text: str, name: str) -> tuple[dict[str, Any], str]:
    """The YAML or TOML fields at the top, and the text after them."""
    if not (found := _FRONT_MATTER.match(text)):
        return {}, text
    try:
        # BaseLoader keeps every value as the text that was written.
        fields = (
            yaml.load(found[2], yaml.BaseLoader) if found[1] == "---" else tomllib.loads(found[2])
        )
    except (yaml.YAMLError, tomllib.TOMLDecodeError) as error:
        cause = getattr(error, "problem", error)
        log.warning(one_line(f"{name}: its front matter is not valid ({cause}); read as text."))
        return {}, f"{found[2]}\n{text[found.end() :]}"
    if not isinstance(fields, dict):  # the dashes are a rule
        return {}, text
    return {key.casefold(): value for key, value in fields.items()}, text[found.end() :]


def _value(value: Any) -> str:
    """A text or a list of texts. Nested fields are settings of the site."""
    items = value if isinstance(value, list) else [value]
    return ", ".join(str(item) for item in items if not isinstance(item, list | dict))
