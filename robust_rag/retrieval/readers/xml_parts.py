"""Parse the XML parts of an Office package."""

from lxml import etree


def parse(xml: bytes) -> etree._Element:
    return etree.fromstring(xml, etree.XMLParser(resolve_entities=False, huge_tree=True))
