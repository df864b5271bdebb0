"""Find the question and the passages in a prompt."""

from robust_rag.prompts.reader import Reading, rag_messages, read, whole_text

__all__ = ["Reading", "rag_messages", "read", "whole_text"]
