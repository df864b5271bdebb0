"""The prose of a Wikipedia article, from its markup or from the API's extract."""

import re
from collections.abc import Set

import mwparserfromhell
from mwparserfromhell.definitions import is_visible
from mwparserfromhell.nodes import ExternalLink, Heading, Node, Tag, Template, Wikilink
from mwparserfromhell.wikicode import Wikicode

from robust_rag.retrieval import sections
from robust_rag.retrieval.text import ORDINAL_ENDINGS

_HEADING = re.compile(r"^(={2,6})([^=\n].*)\1[ \t]*$", re.MULTILINE)
_APPENDICES = frozenset(
    {"references", "footnotes", "citations", "notes and references"}
    | {"see also", "further reading", "external links"}
)
_CLOSING_APPENDICES = frozenset({"notes", "sources"})  # earlier on, a scale's or a river's
_DISAMBIGUATION = re.compile(
    r"\{\{\s*(?:disambig|dab|hndis|geodis|(?!italic)(?:\w+ )?disambiguation)\s*[|}]", re.IGNORECASE
)
_NOT_PROSE_TAGS = frozenset({"ref", "references", "table", "includeonly"})
_NOT_PROSE_LINKS = frozenset({"file", "image", "category"})
_MEDIA = re.compile(r":.*\.(?:jpe?g|png|gif|svg|tiff?|og[gv]|webm)$", re.IGNORECASE)
_LANGUAGE = re.compile(r"[a-z]{2,3}(?:-[a-z]+)*:\S")
_LEFT_OVER = re.compile(r"'{2,5}|__[A-Z]+__")
_POSSESSIVE = re.compile(r"(?<!')''([^'\n]++)'''(?=s\b)")  # italics, and then an apostrophe
_EMPTIED = re.compile(r" ?\([ ,;]*+\)|(?<=\()[ ,;]++")  # brackets that held only templates

# Templates cannot be expanded without the wiki. These stand for words in mid-sentence.
_LAST_ARGUMENT = frozenset({"lang", "transl", "transliteration", "nowrap", "nobr", "small"})
_FIRST_ARGUMENT = frozenset({"nihongo", "abbr", "ill"})
_QUANTITIES = frozenset({"convert", "cvt"})
_RANGES = frozenset({"to", "and", "or", "by", "x", "-", "–"})
_DATES = re.compile(r"(?:birth|death|start|end) date(?: and age)?")
_FRACTION = (" 1/{}", " {}/{}", " {} {}/{}")
_FORMS = {  # by the number of arguments
    **dict.fromkeys(("frac", "sfrac", "fraction"), _FRACTION),
    **dict.fromkeys(("circa", "c."), ("c. {}", "c. {} – c. {}")),
    **dict.fromkeys(("us$", "usd"), ("US${}",)),
    **dict.fromkeys(("e", "x10^"), ("×10^{}",)),
    "gbp": ("£{}",),
    "eur": ("€{}",),
    "sup": ("^{}",),
    "sub": ("{}",),
    "as of": ("As of {}",),
}
_SIGNS = {"ndash": "–", "mdash": "—", "snd": " – ", "spaced ndash": " – ", "nbsp": " ", "'s": "'s"}


def article_blocks(markup: str, namespaces: Set[str] = frozenset()) -> list[sections.Block]:
    """Wikitext as headings and plain text; a disambiguation page has none.

    `namespaces` holds the wiki's own words for "file" and "category", in lower case.
    """
    # One unbalanced '' would otherwise leave the whole tag or table around it unparsed.
    code = mwparserfromhell.parse(markup, skip_style_tags=True)
    if any(_DISAMBIGUATION.match(str(template)) for template in code.ifilter_templates(False)):
        return []
    text = _POSSESSIVE.sub(r"\1'", _words(code, _NOT_PROSE_LINKS | namespaces))
    text = _LEFT_OVER.sub("", text)
    return _without_appendices(_EMPTIED.sub("", text))


def extract_blocks(extract: str) -> list[sections.Block]:
    """An extract spreads each formula over indented lines, and then gives its TeX."""
    return _without_appendices(re.sub(r"\n {2,}", " ", extract))


def _without_appendices(text: str) -> list[sections.Block]:
    """Drop lists of references and links, and headings whose text was all dropped."""
    lead, *rest = _HEADING.split(text)
    parts = list(zip(rest[::3], rest[1::3], rest[2::3], strict=True))
    tops = {i: s[1].strip().casefold() for i, s in enumerate(parts) if len(s[0]) == 2}
    either = _APPENDICES | _CLOSING_APPENDICES
    last_prose = max((i for i, name in tops.items() if name not in either), default=-1)
    kept: list[sections.Block] = [lead]
    waiting: list[sections.Heading] = []
    wanted = True
    for i, (marks, name, body) in enumerate(parts):
        if i in tops:
            wanted = i <= last_prose and tops[i] not in _APPENDICES
        waiting = [heading for heading in waiting if heading.level < len(marks)]
        waiting.append(sections.Heading(len(marks), name.strip()))
        if wanted and body.strip():
            kept += [*waiting, body.strip()]
            waiting = []
    return kept


def _words(code: Wikicode | None, hidden: Set[str]) -> str:
    """Unlike `strip_code`, this leaves out footnotes, tables, captions and categories."""
    return "".join(_node(node, hidden) for node in code.nodes) if code else ""


def _node(node: Node, hidden: Set[str]) -> str:
    match node:
        case Heading():
            marks = "=" * max(node.level, 2)
            return f"{marks} {_words(node.title, hidden)} {marks}"
        case Wikilink():
            target = _words(node.title, hidden).strip()
            prefix, colon, _ = target.partition(":")
            if colon and (prefix.strip().casefold() in hidden or _MEDIA.search(target)):
                return ""
            label = _words(node.text, hidden)
            return label or ("" if _LANGUAGE.match(target) else target.removeprefix(":"))
        case ExternalLink() if node.brackets:
            return _words(node.title, hidden)
        case Tag():
            name = str(node.tag).strip().lower()
            if name in _NOT_PROSE_TAGS or not is_visible(name):
                return ""
            inside = _words(node.contents, hidden)
            raised = "^" if inside and inside not in ORDINAL_ENDINGS else ""  # 10^6 is not 106
            return {"br": "\n", "sup": raised, "dd": " "}.get(name, "") + inside
        case Template():
            return _template(node, hidden)
    return Wikicode([node]).strip_code(collapse=False)


def _template(template: Template, hidden: Set[str]) -> str:
    name = str(template.name).strip().casefold().replace("_", " ")
    given = [param.value for param in template.params if str(param.name).strip().isdigit()]
    gap = " "
    if name in _QUANTITIES:
        plain = [value.strip() for value in given] + [""] * 4
        compound = plain[2][:1].isdigit() and plain[3] in ("in", "oz")  # 6 ft 2 in
        given = given[: 4 if compound or plain[1] in _RANGES else 2]
    elif name in _LAST_ARGUMENT:
        given = given[-1:]
    elif name in _FIRST_ARGUMENT or name.startswith("lang-"):
        given = given[:1]
    elif _DATES.fullmatch(name):
        given, gap = given[:3], "-"
    elif forms := _FORMS.get(name):
        values = [_words(value, hidden).strip() for value in given[: len(forms)]]
        return forms[len(values) - 1].format(*values) if values else ""
    elif name == "val" and given:
        named = {str(p.name).strip(): _words(p.value, hidden).strip() for p in template.params}
        power = f"×10^{named['e']}" if named.get("e") else ""
        return f"{named.get('1', '')}{power} {named.get('u') or named.get('ul', '')}".strip()
    elif name.startswith("formatnum:"):
        return name.partition(":")[2]
    else:
        return _SIGNS.get(name, "")
    return gap.join(_words(value, hidden).strip() for value in given)
