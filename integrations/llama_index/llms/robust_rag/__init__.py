"""robust-rag as a LlamaIndex LLM, with its synthesizer, evaluator and retrievers."""

try:
    import llama_index.core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "llama_index.llms.robust_rag needs LlamaIndex: pip install 'robust-rag[llamaindex]'"
    ) from error

from llama_index.llms.robust_rag.base import RobustLLM
from llama_index.llms.robust_rag.evaluator import RobustEvaluator
from llama_index.llms.robust_rag.retrievers import IndexRetriever, WikipediaRetriever
from llama_index.llms.robust_rag.synthesizer import RobustSynthesizer

__all__ = [
    "IndexRetriever",
    "RobustEvaluator",
    "RobustLLM",
    "RobustSynthesizer",
    "WikipediaRetriever",
]
