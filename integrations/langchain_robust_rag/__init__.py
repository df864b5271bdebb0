"""robust-rag as a LangChain chat model."""

try:
    import langchain_core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "langchain_robust_rag needs LangChain: pip install 'robust-rag[langchain]'"
    ) from error

from langchain_robust_rag.chat_models import RobustLLM

__all__ = ["RobustLLM"]
