"""The core's retrievers as LangChain's: a question in, `Document`s out."""

import asyncio
import os
from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import PrivateAttr

from robust_rag.retrieval.hits import DEFAULT_K, Retriever, check_count


class _Retriever(BaseRetriever):
    k: int = DEFAULT_K
    """How many documents to return. A call may set its own: `invoke(question, k=2)`."""
    _core: Retriever = PrivateAttr()

    def __init__(self, kwargs: dict[str, Any]) -> None:
        """Takes LangChain's own arguments out of `kwargs`, which leaves the core's."""
        check_count("k", kwargs.get("k", DEFAULT_K))
        names = kwargs.keys() & type(self).model_fields.keys()
        super().__init__(**{name: kwargs.pop(name) for name in names})

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, k: int | None = None
    ) -> list[Document]:
        return self._search(query, k)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, k: int | None = None
    ) -> list[Document]:
        return await asyncio.to_thread(self._search, query, k)

    def _search(self, query: str, k: int | None) -> list[Document]:
        return [
            Document(h.text, metadata={"title": h.title, "source": h.source, "score": h.score})
            for h in self._core.search(query, self.k if k is None else k)
        ]


class IndexRetriever(_Retriever):
    """Searches a folder that `robust-rag index` wrote.

    It takes `k` and LangChain's own arguments beside those of `robust_rag.retrieval.index.Index`.
    """

    def __init__(self, folder: str | os.PathLike[str], **kwargs: Any) -> None:
        from robust_rag.retrieval.index import Index  # imports FAISS

        super().__init__(kwargs)
        self._core = Index(folder, **kwargs)


class WikipediaRetriever(_Retriever):
    """Searches live Wikipedia.

    It takes `k` and LangChain's own arguments beside those of
    `robust_rag.retrieval.wikipedia.Wikipedia`.
    """

    def __init__(self, contact: str | None = None, **kwargs: Any) -> None:
        from robust_rag.retrieval.wikipedia import Wikipedia  # imports FAISS

        super().__init__(kwargs)
        self._core = Wikipedia(contact, **kwargs)
