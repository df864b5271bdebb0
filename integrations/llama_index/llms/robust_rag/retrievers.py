"""The core's retrievers as LlamaIndex's: a question in, scored nodes out."""

import asyncio
import os
from typing import Any

from llama_index.core.callbacks import CallbackManager
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from robust_rag.journal import digest
from robust_rag.retrieval.hits import DEFAULT_K, Hit, Retriever, check_count


class _Retriever(BaseRetriever):
    def __init__(self, core: Retriever, k: int, callback_manager: CallbackManager | None) -> None:
        check_count("similarity_top_k", k)
        super().__init__(callback_manager)
        self._core, self.similarity_top_k = core, k

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        hits = self._core.search(query_bundle.query_str, self.similarity_top_k)
        return [NodeWithScore(node=_node(hit), score=hit.score) for hit in hits]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)  # the default would block


class IndexRetriever(_Retriever):
    """Searches a folder that `robust-rag index` wrote.

    Further arguments are those of `robust_rag.retrieval.index.Index`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        similarity_top_k: int = DEFAULT_K,
        callback_manager: CallbackManager | None = None,
        **kwargs: Any,
    ) -> None:
        from robust_rag.retrieval.index import Index  # imports FAISS

        super().__init__(Index(folder, **kwargs), similarity_top_k, callback_manager)


class WikipediaRetriever(_Retriever):
    """Searches live Wikipedia.

    Further arguments are those of `robust_rag.retrieval.wikipedia.Wikipedia`.
    """

    def __init__(
        self,
        contact: str | None = None,
        *,
        similarity_top_k: int = DEFAULT_K,
        callback_manager: CallbackManager | None = None,
        **kwargs: Any,
    ) -> None:
        from robust_rag.retrieval.wikipedia import Wikipedia  # imports FAISS

        super().__init__(Wikipedia(contact, **kwargs), similarity_top_k, callback_manager)


def _node(hit: Hit) -> TextNode:
    """The id is the same in every search, so that fusion and evaluation can match nodes."""
    text = hit.with_headings()
    unshown = ["headings", "date", "priority"]
    return TextNode(
        id_=digest(hit.source, text),
        text=text,
        metadata=hit.metadata(),
        excluded_llm_metadata_keys=unshown,
        excluded_embed_metadata_keys=unshown,
    )
