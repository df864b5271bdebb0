"""Knowledgeable-R1 (arXiv 2506.05154), and GRPO with RAG as a special case of it."""
