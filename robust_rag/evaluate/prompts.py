"""The prompts that methods are measured under."""

from collections.abc import Sequence
from typing import Literal

from robust_rag.answer import Message, Passage
from robust_rag.prompts import rag_messages
from robust_rag.request import Request

PromptName = Literal["default", "short"]
FEW_WORDS = "Answer in a few words:"


def messages(prompt: PromptName, question: str, passages: Sequence[Passage]) -> list[Message]:
    """ "default" is the prompt of `RobustLLM.answer`; "short" also asks for a few words."""
    turns = rag_messages(question, passages)
    return turns if prompt == "default" else with_line(turns, FEW_WORDS)


def request(prompt: PromptName, question: str, passages: Sequence[Passage]) -> Request:
    if prompt == "default":
        return Request(question, passages)
    return Request(messages(prompt, question, passages), passages, question)


def with_line(turns: Sequence[Message], line: str) -> list[Message]:
    return [*turns[:-1], Message(role="user", content=f"{turns[-1]['content']}\n{line}")]
