"""One call to `RobustLLM.chat`, as a value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robust_rag.answer import Message, Passage


@dataclass(frozen=True)
class Request:
    """A prompt, what the caller knows of its parts, and settings for this call alone."""

    messages: str | Sequence[Message]
    """A string is one user turn."""
    context: str | Passage | Sequence[str | Passage] | None = None
    """Passages given outright.

    Without `question`, the last user turn is the question and the passages are added to it.
    With `question`, the messages already hold both and are sent as they are.
    """
    question: str | None = None
    existing_answer: str | None = None
    """In a refine step, the answer so far, as it stands in the messages."""
    structured: bool = False
    """A program will parse the reply, so the verdict goes in metadata alone."""
    unchecked: str | None = None
    """A reason to pass the prompt through without a check."""
    max_tokens: int | None = None
    temperature: float | None = None
    stop: str | Sequence[str] | None = None
    timeout: float | None = None
    schema: Mapping[str, Any] | None = None
    """A JSON schema that the reply is held to. It implies `structured`."""
    tools: Sequence[Mapping[str, Any]] = ()
    """Each with a `name`, a `description` and a JSON schema of `parameters`."""
    tool_choice: str = "auto"
    """Or "none", "required", or a tool's name."""
    retriever_tools: Sequence[str] | None = None
    context_text: str | None = None
    """With `question`: the context as the messages show it, if that is more than its passages."""
    scope: str | None = None
    """A name for calls that may reuse each other's work, such as a user's id. None shares none."""
    first_messages: Sequence[Message] | None = None
    """In a refine step, the prompt that this chunk would have as the first one. The model is sent
    it in place of `messages` while no document has answered."""
