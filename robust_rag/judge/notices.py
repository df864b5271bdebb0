"""The sentences that tell a reader what the check found."""

from dataclasses import dataclass, fields

from robust_rag.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Notices:
    """Templates for `str.format`.

    Each may use `{context_answer}` and `{memory_answer}`, a few words each, and `{memory_reply}`,
    the closed-book answer as a sentence.
    """

    conflict: str = (
        'Note: the documents say "{context_answer}", but from my own knowledge: {memory_reply}'
    )
    """Follows the reply."""
    unhelpful: str = "The documents do not answer this. From my own knowledge:"
    """Comes before a reply from memory."""
    overruled: str = 'The documents say "{context_answer}", but from my own knowledge:'
    """Comes before a reply from memory, in a conflict under `on_conflict="memory"`."""

    def __post_init__(self) -> None:
        for field in fields(self):
            template = getattr(self, field.name)
            try:
                template.format(memory_answer="", memory_reply="", context_answer="")
            except (AttributeError, IndexError, KeyError, ValueError) as error:
                raise InputError(
                    f"The {field.name} notice {template!r} is not a template over "
                    "{memory_answer}, {memory_reply} and {context_answer}."
                ) from error
