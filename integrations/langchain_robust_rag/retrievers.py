"""The core's retrievers as LangChain's: a question in, `Document`s out."""

import asyncio
import os
from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import Field

from robust_rag.errors import InputError
from robust_rag.retrieval.hits import DEFAULT_K, Retriever, check_count


class _Retriever(BaseRetriever):
    k: int = DEFAULT_K
    """How many documents to return. A call may set its own: `invoke(question, k=2)`."""
    core: Retriever = Field(exclude=True)
    """What searches. `configurable_fields` builds a new retriever from the fields alone."""

    def __init__(
        self, make: Callable[..., Retriever], first: object, kwargs: dict[str, Any]
    ) -> None:
        """`make` is given `first` and the arguments that are not LangChain's own."""
        check_count("k", kwargs.get("k", DEFAULT_K))
        own = {name: kwargs.pop(name) for name in kwargs.keys() & type(self).model_fields.keys()}
        if own.get("core") is None:
            own["core"] = make(first, **kwargs)
        elif first is not None or kwargs:
            raise InputError("Got both core= and settings; a shared core has its own.")
        super().__init__(**own)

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
            Document(hit.with_headings(), metadata={**hit.metadata(), "score": hit.score})
            for hit in self.core.search(query, self.k if k is None else k)
        ]


class IndexRetriever(_Retriever):
    """Searches a folder that `robust-rag index` wrote.

    It takes `k` and LangChain's own arguments beside those of `robust_rag.retrieval.index.Index`.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, **kwargs: Any) -> None:
        from robust_rag.retrieval.index import Index  # imports FAISS

        if folder is None and kwargs.get("core") is None:
            raise InputError("Give the index's folder.")
        super().__init__(Index, folder, kwargs)


class WikipediaRetriever(_Retriever):
    """Searches live Wikipedia.

    It takes `k` and LangChain's own arguments beside those of
    `robust_rag.retrieval.wikipedia.Wikipedia`.
    """

    def __init__(self, contact: str | None = None, **kwargs: Any) -> None:
        from robust_rag.retrieval.wikipedia import Wikipedia  # imports FAISS

        super().__init__(Wikipedia, contact, kwargs)
