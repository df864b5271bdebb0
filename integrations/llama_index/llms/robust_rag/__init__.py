"""robust-rag as a LlamaIndex LLM."""

try:
    import llama_index.core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "llama_index.llms.robust_rag needs LlamaIndex: pip install 'robust-rag[llamaindex]'"
    ) from error

from llama_index.llms.robust_rag.base import RobustLLM

__all__ = ["RobustLLM"]
