"""Text that any tokenizer or server will take."""

Slice = tuple[int, int]
"""A start and an end in a text."""


def encodable(text: str) -> str:
    """Without the lone surrogates that PDF extraction and cut JSON leave."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
