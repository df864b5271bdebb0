"""robust-rag as a LangChain chat model, a check for any chain's reply, and retrievers."""

try:
    import langchain_core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "langchain_robust_rag needs LangChain: pip install 'robust-rag[langchain]'"
    ) from error

from langchain_robust_rag.chat_models import RobustLLM
from langchain_robust_rag.checker import create_reply_checker
from langchain_robust_rag.retrievers import IndexRetriever, WikipediaRetriever

__all__ = ["IndexRetriever", "RobustLLM", "WikipediaRetriever", "create_reply_checker"]
