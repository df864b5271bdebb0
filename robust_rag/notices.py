"""The sentences that tell a reader what the check found."""

from dataclasses import dataclass, fields

from robust_rag.errors import InputError

FIELDS = ("context_answer", "memory_answer", "memory_reply", "answers", "quote")


@dataclass(frozen=True, kw_only=True)
class Notices:
    """Templates for `str.format`. An empty one is left out, with any reply that it would label.

    Each may use `{context_answer}` and `{memory_answer}`, a few words each; `{memory_reply}`, the
    closed-book answer as a sentence; `{answers}`, the passages' answers with their sources; and
    `{quote}`, the sentence of the context that comes closest to an answer.
    """

    conflict: str = (
        'Note: the documents say "{context_answer}", but from my own knowledge: {memory_reply}'
    )
    """Follows the reply."""
    disputed: str = "Note: the documents disagree: {answers}."
    """Follows the reply."""
    recalled: str = "From my own knowledge: {memory_reply}"
    """Follows `disputed`, if memory is firm."""
    overlooked: str = 'Note: the documents say "{context_answer}".'
    """Follows a reply whose answer is not in the documents, though they have one."""
    unhelpful: str = "The documents do not answer this. From my own knowledge:"
    """Comes before a reply from memory."""
    overruled: str = 'The documents say "{context_answer}", but from my own knowledge:'
    """Comes before a reply from memory, in a conflict under `on_conflict="memory"`."""
    unanswerable: str = "I cannot answer this: the documents do not say."
    """Stands in place of the reply."""
    closest: str = 'The closest that the documents come is: "{quote}"'
    """Ends an `unhelpful` or `unanswerable` text, unless the context is surely no help."""
    quoted: str = 'The documents say: "{quote}"'
    """Stands in place of a reply that would come from memory, under `use_memory=False` or on a
    question about private data."""

    def __post_init__(self) -> None:
        for field in fields(self):
            template = getattr(self, field.name)
            try:
                template.format(**dict.fromkeys(FIELDS, ""))
            except (AttributeError, IndexError, KeyError, ValueError) as error:
                names = ", ".join(f"{{{name}}}" for name in FIELDS)
                raise InputError(
                    f"The {field.name} notice {template!r} is not a template over {names}."
                ) from error
