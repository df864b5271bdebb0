"""Which elements of an HTML page its attributes and its own CSS hide."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import cssselect
import tinycss2
from lxml import etree
from lxml.etree import _Element as Element

_INLINE = (1, 0, 0, 0)  # a style attribute outranks every selector
_HIDING = frozenset({"none", "hidden", "collapse"})


def remove_hidden(page: Element) -> None:
    """A page hidden whole is waiting for its script, and "until-found" only folds a section."""
    styles = _styles(page)
    invisible: set[Element] = set()
    for element in list(page.iter()):
        if element.tag in ("html", "body"):
            continue
        style = styles.get(element, {})
        if style.get("display") == "none" or element.get("hidden") not in (None, "until-found"):
            element.clear(keep_tail=True)
            element.tag = "span"
        visibility = style.get("visibility")
        is_inherited = element.getparent() in invisible and visibility != "visible"
        if visibility in _HIDING or is_inherited:
            invisible.add(element)  # a child can show itself again, so only the text goes
            element.text = None
            for child in element:
                child.tail = None


def _styles(page: Element) -> dict[Element, dict[str, str]]:
    """The `display` and `visibility` that win the cascade, for each element that is given one."""
    declared = []
    for sheet in page.iter("style"):
        if next(sheet.iterancestors("noscript", "template"), None) is not None:
            continue  # a browser does not apply it to the page
        rules = tinycss2.parse_stylesheet(sheet.text or "")
        is_conditional = sheet.get("media", "all").strip().lower() not in ("", "all", "screen")
        for selector, declarations in _rules(rules, is_conditional):
            with suppress(cssselect.SelectorError, etree.XPathError):  # as browsers skip it
                for element in page.xpath(cssselect.HTMLTranslator().selector_to_xpath(selector)):
                    declared += [(d, (0, *selector.specificity()), element) for d in declarations]
    for element in page.iter():
        if style := element.get("style"):
            declared += [(d, _INLINE, element) for d in _declarations(style)]
    styles: dict[Element, dict[str, str]] = defaultdict(dict)
    for declaration, _, element in sorted(declared, key=lambda item: (item[0].important, item[1])):
        styles[element][declaration.lower_name] = _keyword(declaration)
    return styles


def _rules(rules: list[Any], is_conditional: bool) -> Iterator[tuple[cssselect.Selector, list]]:
    """Text that some screen shows is kept, so a rule for some media can show but not hide."""
    for rule in rules:
        if rule.type == "at-rule" and rule.lower_at_keyword == "media" and rule.content:
            yield from _rules(tinycss2.parse_rule_list(rule.content), is_conditional=True)
        elif rule.type == "qualified-rule" and (declarations := _declarations(rule.content)):
            if is_conditional:
                declarations = [d for d in declarations if _keyword(d) not in _HIDING]
            with suppress(cssselect.SelectorError):
                for selector in cssselect.parse(tinycss2.serialize(rule.prelude)):
                    if selector.pseudo_element is None:
                        yield selector, declarations


def _declarations(block: Any) -> list[Any]:
    items = (item for item in tinycss2.parse_blocks_contents(block) if item.type == "declaration")
    return [item for item in items if item.lower_name in ("display", "visibility")]


def _keyword(declaration: Any) -> str:
    return next((token.lower_value for token in declaration.value if token.type == "ident"), "")
