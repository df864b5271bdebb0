"""A local language model that checks retrieved text against what it knows."""

from robust_rag.answer import (
    Answer,
    Chunk,
    Citation,
    Claim,
    ClaimStatus,
    JudgedPassage,
    Message,
    Passage,
    Stance,
    ToolCall,
    Usage,
    Verdict,
)
from robust_rag.checker import Checker
from robust_rag.errors import RobustRAGError
from robust_rag.llm import RobustLLM
from robust_rag.notices import Notices
from robust_rag.request import Request

__all__ = [
    "Answer",
    "Checker",
    "Chunk",
    "Citation",
    "Claim",
    "ClaimStatus",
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
