"""Cut sections into passages that the embedding model reads whole."""

from collections.abc import Iterator

from semantic_text_splitter import TextSplitter

from robust_rag.retrieval.dense import Embedder
from robust_rag.retrieval.sections import Document, short_name
from robust_rag.retrieval.text import clean, one_line

PASSAGE_CHARS = 800
_SHORTEST = 50  # passages are not halved below this
_BLOCK_CHARS = 16_000


def split(document: Document, embedder: Embedder) -> Iterator[Document]:
    """Passages in order, cut between paragraphs where possible, else sentences, else words."""
    named = document._replace(title=short_name(document.title), source=one_line(document.source))
    text = clean(document.text).replace(":\n\n", ":\n")  # a list stays with its opening words
    for block in _blocks(text):
        yield from _fitted(named._replace(text=block), PASSAGE_CHARS, embedder)


def _fitted(document: Document, size: int, embedder: Embedder) -> Iterator[Document]:
    """Sizing by characters and counting tokens afterwards takes one pass of the tokenizer."""
    texts = TextSplitter(size, overlap=size // 8).chunks(document.text)
    passages = [document._replace(text=text) for text in texts]
    for passage, fits in zip(passages, embedder.fits([p.embedded for p in passages]), strict=True):
        if fits or size <= _SHORTEST:
            yield passage
        else:
            yield from _fitted(passage, size // 2, embedder)


def _blocks(text: str) -> Iterator[str]:
    """The splitter's time is quadratic in the length of a sentence, so it gets bounded pieces."""
    start = 0
    while len(text) - start > _BLOCK_CHARS:
        limit = start + _BLOCK_CHARS
        ends = (
            text.rfind(gap, start + _BLOCK_CHARS // 2, limit) for gap in ("\n\n", "\n", ". ", " ")
        )
        end = next((at + 1 for at in ends if at >= 0), limit)
        yield text[start:end]
        start = end
    yield text[start:]
