"""Messages that lose no text in a chat template which we cannot see.

SmolLM3's template and gpt-oss's drop every system turn but the first. SmolLM3's also deletes its
switches from system text, even from inside a URL.
"""

from collections.abc import Sequence

from robust_rag.answer import Message

_SWITCHES = ("/think", "/no_think", "/system_override")


def portable(messages: Sequence[Message]) -> list[Message]:
    """The same text, with each system turn that is at risk as user text.

    That text joins the user turns beside it, since some templates demand that roles alternate.
    Every other message is passed on as it is.
    """
    turns: list[Message] = []
    moved: list[str] = []
    for index, message in enumerate(messages):
        role, content = message["role"], message["content"]
        if role == "system" and (index > 0 or _hides_switch(content)):
            moved.append(content)
        elif role == "tool" or not moved:  # nothing may come between a call and its results
            turns.append(message)
        elif role == "user":
            _add_user_text(turns, [*moved, content])
            moved = []
        else:
            _add_user_text(turns, moved)
            turns.append(message)
            moved = []
    if moved:
        _add_user_text(turns, moved)
    return turns


def _hides_switch(text: str) -> bool:
    """Whether the text has a switch among other words."""
    has_switch = any(switch in text for switch in _SWITCHES)
    return has_switch and not all(word in _SWITCHES for word in text.split())


def _add_user_text(turns: list[Message], texts: list[str]) -> None:
    if turns and turns[-1]["role"] == "user":
        texts = [turns.pop()["content"], *texts]
    turns.append(Message(role="user", content="\n\n".join(texts)))
