"""Search live Wikipedia: its own search finds articles, and embeddings rank their passages."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pooch

from robust_rag.errors import InputError, WikipediaError
from robust_rag.forks import LongLock
from robust_rag.retrieval.chunks import split
from robust_rag.retrieval.dense import EmbedderLike, load_embedder
from robust_rag.retrieval.embedding import checked
from robust_rag.retrieval.hits import (
    DEFAULT_EMBEDDER,
    DEFAULT_K,
    Hit,
    check_count,
    checked_question,
)
from robust_rag.retrieval.mediawiki import Client, Page
from robust_rag.retrieval.sections import Document, sections
from robust_rag.retrieval.wikitext import extract_blocks

CONTACT_VARIABLE = "ROBUST_RAG_CONTACT"
CACHE_DAYS = 7
LONGEST_QUESTION = 300
MOST_ARTICLES = 50
_INTROS_PER_REQUEST = 20
_LANGUAGE = re.compile(r"[a-z]{2,12}(?:-[a-z]{1,12}){0,2}")
# Keywords (intitle:), phrases, wildcards, fuzzy matches, groups, and a leading "not" or "must".
_SYNTAX = re.compile(r'[:"“”„*?~\\/()\[\]{}|&^<>]|(?<!\w)[-!]+|(?<![\w+])\++')
_OPERATORS = re.compile(r"\b(?:AND|OR|NOT)\b")


class Wikipedia:
    """Passages from Wikipedia's API, to which each question is sent. Threads may share it.

    Args:
        contact: Your e-mail address or URL, for the User-Agent; else `ROBUST_RAG_CONTACT`.
            Wikimedia requires one, and sets its rate limits by it.
        wiki: A Wikipedia's language code, or the address of any wiki's api.php.
        full_text: Read whole articles, at one request each, and not only their introductions.
        articles: How many articles to read, or k if that is more.
        embedder: The sentence-transformers model that ranks passages, loaded at first use.
        device: Where that model runs, such as "cpu" or "cuda:1".
        cache: The cache file, if not the one in the user's cache folder.
        cache_days: How long a reply is reused. 0 turns the cache off.
        timeout: Seconds to wait for a connection, and for each piece of a reply.
        retries: Further tries after a time-out, a lost connection or a busy server.
    """

    def __init__(
        self,
        contact: str | None = None,
        *,
        wiki: str = "en",
        full_text: bool = False,
        articles: int = 5,
        embedder: EmbedderLike | None = None,
        device: str = "auto",
        cache: str | os.PathLike[str] | None = None,
        cache_days: float = CACHE_DAYS,
        timeout: float = 10,
        retries: int = 3,
    ) -> None:
        contact = contact or os.environ.get(CONTACT_VARIABLE, "")
        if not contact.strip():
            raise InputError(
                "Wikipedia requires a contact. Give your e-mail address or URL as --contact "
                f"(contact= in Python), or in {CONTACT_VARIABLE}."
            )
        _check_articles("articles", articles)
        url = f"https://{wiki}.wikipedia.org/w/api.php" if _LANGUAGE.fullmatch(wiki) else wiki
        path = Path(cache or pooch.os_cache("robust-rag") / "wikipedia.sqlite").expanduser()
        self._client = Client(url, contact, path, cache_days, timeout, retries)
        self._full_text, self._articles = full_text, articles
        self._embedder = embedder or DEFAULT_EMBEDDER
        self._device = device
        self._loading = LongLock()

    @property
    def url(self) -> str:
        return self._client.url

    def search(self, question: str, k: int = DEFAULT_K) -> list[Hit]:
        """Up to k passages, best first; none if no article matches."""
        _check_articles("k", k)
        question = checked_question(question)
        articles = self._read(search_words(question), max(k, self._articles))
        if not articles:
            return []
        with self._loading:
            embedder = self._embedder = load_embedder(self._embedder, self._device)
        parts = (part for one in articles for part in sections(one, extract_blocks(one.text)))
        passages = [passage for part in parts for passage in split(part, embedder)]
        if not passages:
            return []
        vectors = embedder.documents([passage.embedded for passage in passages])
        scores = checked(vectors @ embedder.queries([question])[0], embedder)
        best = np.argsort(-scores, kind="stable")[:k]
        return [Hit(**passages[i]._asdict(), score=float(scores[i])) for i in best]

    def __deepcopy__(self, _: object) -> "Wikipedia":
        return self  # its settings never change

    def _read(self, words: str, wanted: int) -> list[Document]:
        """The best articles. Those passed over are made up for from further down the results."""
        replies = self._client.query(
            list="search",
            srsearch=words,
            srwhat="text",  # by default, a wiki without CirrusSearch searches titles alone
            srnamespace=0,
            srlimit=2 * wanted,
            srprop="",
            srqdprofile="perfield_builder_relaxed",  # by default, every word must be in an article
        )
        titles = islice((page.title for reply in replies for page in reply.search), 4 * wanted)
        step = 1 if self._full_text else _INTROS_PER_REQUEST
        articles: dict[str, Document] = {}
        while batch := list(islice(titles, min(step, wanted - len(articles)))):
            articles |= {article.title: article for article in self._extracts(batch)}
        return list(articles.values())

    def _extracts(self, titles: list[str]) -> Iterator[Document]:
        pages: dict[str, Page] = {}
        for reply in self._client.query(
            prop="extracts|pageprops|info",
            titles="|".join(titles),
            redirects=1,
            explaintext=1,
            exlimit=len(titles),
            ppprop="disambiguation",
            inprop="url",
            **({} if self._full_text else {"exintro": 1}),  # any value, 0 too, would turn it on
        ):
            for key, part in reply.pages.items():  # each part of a reply has some of the fields
                fields = part.model_dump(exclude_defaults=True)
                pages[key] = pages.get(key, part).model_copy(update=fields)
        present = [page for page in pages.values() if page.missing is None]
        if present and all(page.extract is None for page in present):
            raise WikipediaError(f"{self.url} gives no text; it needs the TextExtracts extension.")
        for page in present:
            if page.extract and "disambiguation" not in page.pageprops:
                yield Document(page.title, page.fullurl or page.title, page.extract)


def search_words(question: str) -> str:
    """The question with nothing left that the search engine would take as an operator."""
    words = " ".join(_OPERATORS.sub(lambda m: m[0].lower(), _SYNTAX.sub(" ", question)).split())
    if not words:
        raise InputError("The question has no words to search for.")
    if len(words) > LONGEST_QUESTION:
        raise InputError(
            f"The question has {len(words)} characters; Wikipedia takes up to {LONGEST_QUESTION}."
        )
    return words


def _check_articles(name: str, value: int) -> None:
    check_count(name, value)
    if value > MOST_ARTICLES:
        raise InputError(f"{name} is {value}; the limit for Wikipedia is {MOST_ARTICLES}.")
