"""What the LangChain and LlamaIndex wrappers share. It imports neither framework."""
