"""Search over passages. Nothing here knows of the language model."""
