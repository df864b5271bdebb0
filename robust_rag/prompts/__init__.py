"""Find the question and the passages in a prompt."""

from robust_rag.prompts.parser import ParsedPrompt, rag_messages, read, whole_text

__all__ = ["ParsedPrompt", "rag_messages", "read", "whole_text"]
