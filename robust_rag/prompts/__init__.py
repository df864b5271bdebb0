"""Find the question and the passages in a prompt."""

from robust_rag.prompts.reader import Reading, rag_messages, read

__all__ = ["Reading", "rag_messages", "read"]
