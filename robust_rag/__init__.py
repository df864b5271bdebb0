"""A local language model that checks retrieved text against what it knows."""

from robust_rag.answer import (
    Answer,
    Chunk,
    JudgedPassage,
    Message,
    Passage,
    Stance,
    ToolCall,
    Usage,
    Verdict,
)
from robust_rag.errors import RobustRAGError
from robust_rag.llm import RobustLLM
from robust_rag.notices import Notices
from robust_rag.request import Request

__all__ = [
    "Answer",
    "Chunk",
    "JudgedPassage",
    "Message",
    "Notices",
    "Passage",
    "Request",
    "RobustLLM",
    "RobustRAGError",
    "Stance",
    "ToolCall",
    "Usage",
    "Verdict",
]
