"""robust-rag as a LlamaIndex LLM, and its retrievers."""

try:
    import llama_index.core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "llama_index.llms.robust_rag needs LlamaIndex: pip install 'robust-rag[llamaindex]'"
    ) from error

from llama_index.llms.robust_rag.base import RobustLLM
from llama_index.llms.robust_rag.retrievers import IndexRetriever, WikipediaRetriever

__all__ = ["IndexRetriever", "RobustLLM", "WikipediaRetriever"]
