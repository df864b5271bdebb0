"""The errors that robust-rag raises for bad input.

All derive from `RuntimeError`, and none from `ValueError` or `TypeError`: LlamaIndex's
refine loop logs those two and carries on, which would hide the cause from the caller.
"""


class RobustRAGError(RuntimeError):
    """Base of every error that this package raises on purpose."""


class InputError(RobustRAGError):
    """A question, passage, message or setting cannot be used as given."""


class PromptTooLongError(InputError):
    """A prompt leaves no room for a reply in the model's window."""


class ModelError(RobustRAGError):
    """A model cannot be loaded, or is of a kind that cannot be run."""


class ServerError(ModelError):
    """A model's server cannot be reached, refuses a request, or breaks off a reply."""


class AdapterError(RobustRAGError):
    """Adapter weights are missing, damaged or made for another model."""


class DataError(RobustRAGError):
    """A question file, data set or recipe cannot be read or trained on."""


class DiskError(RobustRAGError):
    """A file cannot be written, as on a full disk."""


class DocumentError(RobustRAGError):
    """A file cannot be read as documents to index."""


class SearchIndexError(RobustRAGError):
    """An index folder is missing, damaged, being written, or made with another embedding model."""


class WikipediaError(RobustRAGError):
    """The MediaWiki API cannot be reached, refuses a request, or gives a reply of another form."""


class BusyError(RobustRAGError):
    """Too many calls are already waiting for the model."""


class ReplyTimeoutError(RobustRAGError):
    """A call ran past its `timeout`."""


class CancelledError(RobustRAGError):
    """A call was cancelled before it finished."""
