"""Load, tokenize and run a decoder-only model. Nothing here knows of RAG."""
