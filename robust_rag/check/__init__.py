"""Judge a context from texts and numbers. Nothing here imports torch or the engine."""
