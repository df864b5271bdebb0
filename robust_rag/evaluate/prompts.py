"""The prompts that methods are measured under."""

from collections.abc import Sequence
from typing import Literal

from robust_rag.answer import Message, Passage
from robust_rag.prompts import rag_messages
from robust_rag.request import Request

PromptName = Literal["default", "short"]


def request(prompt: PromptName, question: str, passages: Sequence[str]) -> Request:
    """ "default" is the prompt of `RobustLLM.answer`; "short" also asks for a few words."""
    if prompt == "default":
        return Request(question, passages)
    [turn] = rag_messages(question, [Passage(text) for text in passages])
    asked = Message(role="user", content=f"{turn['content']}\nAnswer in a few words:")
    return Request([asked], passages, question)
