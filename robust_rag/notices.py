"""The sentences that tell a reader what the check found."""

from dataclasses import dataclass, fields, replace

from robust_rag.errors import InputError
from robust_rag.translations import TRANSLATIONS

FIELDS = (
    *("context_answer", "memory_answer", "memory_reply"),
    *("answers", "outdated", "quote", "claims"),
)


@dataclass(frozen=True, kw_only=True)
class Notices:
    """Templates for `str.format`. An empty one is left out, with any reply that it would label.

    Each may use `{context_answer}` and `{memory_answer}`, a few words each; `{memory_reply}`, the
    closed-book answer as a sentence; `{answers}`, the passages' answers with their sources;
    `{outdated}`, the same for the passages that lost to a newer or more trusted one;
    `{quote}`, the sentence of the context that comes closest to an answer; and `{claims}`, the
    reply's sentences without support. One that is left as it is comes in the reply's language,
    if that is English, German, Spanish or French.
    """

    conflict: str = (
        'Note: the documents say "{context_answer}", but from my own knowledge: {memory_reply}'
    )
    """Follows the reply."""
    disputed: str = "Note: the documents disagree: {answers}."
    """Follows the reply."""
    recalled: str = "From my own knowledge: {memory_reply}"
    """Follows `disputed`, if memory is firm."""
    outdated: str = "Note: an older or less trusted document disagrees: {outdated}."
    """Follows the reply, where a `date` or a `priority` has settled a dispute."""
    unsupported: str = "Note: the documents do not support: {claims}"
    """Follows a reply whose answer has support, and some of whose later sentences have none."""
    overlooked: str = 'Note: the documents say: "{quote}"'
    """Follows a reply that keeps to the documents, and passes over their answer."""
    unanswered: str = "Note: the documents do not answer the question itself."
    """Follows a reply that keeps to documents with no answer."""
    unhelpful: str = "The documents do not answer this. From my own knowledge:"
    """Comes before a reply from memory."""
    overruled: str = 'The documents say "{context_answer}", but from my own knowledge:'
    """Comes before a reply from memory, in a conflict under `on_conflict="memory"`."""
    unanswerable: str = "I cannot answer this: the documents do not say."
    """Stands in place of the reply."""
    closest: str = 'The closest that the documents come is: "{quote}"'
    """Ends an `unhelpful` or `unanswerable` text, unless the context is surely no help."""
    quoted: str = 'The documents say: "{quote}"'
    """Stands in place of a reply whose answer the documents do not support."""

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

    def in_language(self, language: str) -> "Notices":
        """The templates that the user has not changed, translated. `language` is as "de"."""
        translated = TRANSLATIONS.get(language, {})
        kept = {name for name in translated if getattr(self, name) != getattr(Notices, name)}
        return replace(self, **{name: translated[name] for name in translated.keys() - kept})
