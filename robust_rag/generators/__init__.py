"""Language models behind one interface: in this process, on a server, or from a framework."""

from robust_rag.generators.base import Capabilities, Completion, Generator, Prompt, Purpose, Session

__all__ = ["Capabilities", "Completion", "Generator", "Prompt", "Purpose", "Session"]
