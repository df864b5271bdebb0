"""The title and text of an HTML page, in reading order."""

import re

import lxml.etree
import lxml.html
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from lxml.html import HtmlElement

_END = re.compile(r"</html\s*>", re.IGNORECASE)  # lxml drops what follows it; browsers do not
_NOT_CONTENT = frozenset({"nav", "noscript", "template", "svg"})
_ORDINALS = frozenset({"st", "nd", "rd", "th"})
_BLOCKS = (  # inscriptis lacks these
    *("section", "dl", "dt", "dd", "details", "summary", "caption", "hr", "center", "dialog"),
    *("form", "fieldset", "legend", "option", "menu", "search"),
)
# The default profile puts spaces around a <span>, even inside a word.
_LAYOUT = ParserConfig(
    css=CSS_PROFILES["strict"] | dict.fromkeys(_BLOCKS, CSS_PROFILES["strict"]["div"])
)


def title_and_text(html: str) -> tuple[str, str]:
    """Either may be empty."""
    # Without `huge_tree`, text below 256 unclosed tags is dropped.
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    try:
        page = lxml.html.document_fromstring(_END.sub("", html).encode(), parser)
    except lxml.etree.ParserError:  # not one element
        return "", ""
    for element in [element for element in page.iter("*") if _unwanted(element)]:
        element.clear(keep_tail=True)
        element.tag = "span"
    title = page.xpath("normalize-space(//title)") or page.xpath("normalize-space(//h1)")
    for element in list(page.iter("*")):
        _spell_out(element)
    return str(title), Inscriptis(page, _LAYOUT).get_text()


def _unwanted(element: HtmlElement) -> bool:
    """A page hidden whole is waiting for its script, and "until-found" only folds a section."""
    hidden = element.get("hidden") not in (None, "until-found")
    return element.tag in _NOT_CONTENT or (hidden and element.tag not in ("html", "body"))


def _spell_out(element: HtmlElement) -> None:
    """Change an element whose meaning inscriptis would lose."""
    match element.tag:
        case "head":  # where <body> is left out, lxml puts <main> and the like here
            element.tag = "div"
        case "table" | "tr":  # a drawn grid interleaves cells' lines, and pads each to the widest
            element.tag = "div"
        case "td" | "th":
            if element.getprevious() is not None:
                element.addprevious(_span(" | "))
            element.tag = "span"
            while len(element) == 1 and (element := element[0]).tag in ("p", "div"):
                element.tag = "span"  # a cell of one paragraph stays on its row's line
        case "sup" if (raised := element.text_content().strip()) and raised not in _ORDINALS:
            element.addprevious(_span("^"))  # "10<sup>6</sup>" must not become "106"
        case "del" | "s" | "strike" if element.text_content().strip():
            element.addprevious(_span("~~"))
            element.append(_span("~~"))
        case "ol" if (first := element.find("li")) is not None:
            first.set("value", first.get("value") or element.get("start") or "1")


def _span(text: str) -> HtmlElement:
    """Marks go in as elements: lxml refuses to set text that holds a control character."""
    span = lxml.html.Element("span")
    span.text = text
    return span
