"""A MediaWiki XML export, such as a Wikipedia dump: one document an article, streamed."""

import bz2
import re
from collections.abc import Iterator
from typing import IO, BinaryIO
from urllib.parse import quote
from xml.etree.ElementTree import Element, ParseError, iterparse

from robust_rag.errors import DocumentError
from robust_rag.retrieval.sections import Document, sections
from robust_rag.retrieval.text import clean
from robust_rag.retrieval.wikitext import article_blocks

_FILE_AND_CATEGORY = ("6", "14")  # namespace keys, the same in every language
_REDIRECT = re.compile(r"\s*#redirect\s*:?\s*\[\[", re.IGNORECASE)


def read_compressed_dump(file: BinaryIO, name: str) -> Iterator[Document]:
    with bz2.open(file) as xml:
        try:
            yield from read_dump(xml, name)
        except EOFError as error:
            raise DocumentError("cut short; download it again") from error
        except OSError as error:
            raise DocumentError(f"damaged, or not a bz2 file ({error})") from error


def read_dump(file: IO[bytes], name: str) -> Iterator[Document]:
    try:
        yield from _articles(iterparse(file, ("start", "end")), name)
    except ParseError as error:
        raise DocumentError(f"not well-formed XML, so no MediaWiki dump ({error})") from error


def _articles(events: Iterator[tuple[str, Element]], name: str) -> Iterator[Document]:
    _, root = next(events)
    if _tag(root) != "mediawiki":
        raise DocumentError(f"not a MediaWiki dump: it opens with <{_tag(root)}>")
    home, namespaces, newest = "", set(), ("", "")
    for event, element in events:
        if event == "start":
            continue
        match _tag(element):
            case "base":
                home = (element.text or "").strip()
            case "namespace" if element.get("key") in _FILE_AND_CATEGORY:
                namespaces.add((element.text or "").strip().casefold())
            case "revision":
                stamp = element.findtext("{*}timestamp", "")
                if stamp >= newest[0]:
                    newest = stamp, element.findtext("{*}text", "")
                element.clear()  # a history dump holds every revision
            case "page":
                title, markup = clean(element.findtext("{*}title", "")), newest[1]
                redirect = element.find("{*}redirect") is not None or _REDIRECT.match(markup)
                if element.findtext("{*}ns", "0").strip() == "0" and not redirect:
                    source = _address(home, title) or f"{name}#{title}"
                    blocks = article_blocks(markup, namespaces)
                    yield from sections(Document(title, source, ""), blocks)
                newest = ("", "")
                root.clear()


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _address(home: str, title: str) -> str | None:
    """An article's address, from that of the wiki's main page."""
    site = re.match(r".*[?&]title=|.*?/wiki/|.*/", home)
    return site and site[0] + quote(title.replace(" ", "_"), safe="/:,()!")
