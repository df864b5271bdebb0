"""Read a log of questions, passages and replies."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robust_rag.answer import Message, Passage
from robust_rag.checker import require_a_short_reply
from robust_rag.data.columns import Columns
from robust_rag.data.row_files import clean, read_rows
from robust_rag.errors import DataError, InputError
from robust_rag.metadata import passage_with
from robust_rag.prompts import whole_text
from robust_rag.prompts.passages import split_context
from robust_rag.prompts.turns import checked_messages
from robust_rag.request import Request

_NAMES = {
    "question": ("question", "query", "input", "user_input"),
    "passages": (
        *("passages", "contexts", "context", "documents"),
        *("retrieved_contexts", "retrieval_context", "source_documents"),
    ),
    "reply": ("reply", "answer", "response", "output", "actual_output"),
    "id": ("id",),
}
_COLUMNS = Columns(
    kind="log",
    fields={name.replace("_", ""): field for field, names in _NAMES.items() for name in names},
    required=("question", "passages", "reply"),
    passages=("passages",),
)
_TEXT_KEYS = ("text", "page_content", "content")
_SOURCE_KEYS = ("source", "file_name", "url", "title")
_LIST_OPENING = re.compile(r"""\s*\[\s*(?:\{\s*)?["']""")


@dataclass(frozen=True)
class LoggedReply:
    place: str
    """Where it stands in the log, such as "line 12"."""
    id: str | None
    conversation: list[Message]
    """It ends with the question."""
    passages: list[Passage]
    reply: str


def read_log(path: Path) -> list[LoggedReply]:
    """Read every row, or raise a `DataError` that names the line at fault. No model is loaded."""
    replies = []
    for where, row in read_rows(path, _COLUMNS):
        values = _COLUMNS.values(row, where)
        try:
            replies.append(_logged_reply(values, where.removeprefix(f"{path}, ")))
        except InputError as error:
            raise DataError(f"{where}: {error}") from error
    if not replies:
        raise DataError(f"{path}: the file holds no replies.")
    return replies


def _logged_reply(values: dict[str | None, Any], place: str) -> LoggedReply:
    conversation = _conversation(values["question"])
    passages = _passages(values["passages"])
    whole_text(Request(conversation, passages))  # refuses passages past the limits
    reply = _text(values["reply"], "The reply")
    require_a_short_reply(reply)
    row_id = str(values["id"]) if values.get("id") else None
    return LoggedReply(place, row_id, conversation, passages, reply)


def _conversation(question: Any) -> list[Message]:
    if not isinstance(question, list):
        return checked_messages(_text(question, "The question"))
    messages = checked_messages(question)
    if messages[-1]["role"] != "user":
        raise InputError("The conversation must end with the user's question.")
    return [Message(role=turn["role"], content=turn["content"]) for turn in messages]


def _passages(context: Any) -> list[Passage]:
    if isinstance(context, str) and _LIST_OPENING.match(context):
        context = _written_list(context)
    if context is None or isinstance(context, str):
        return list(split_context(clean(context or "")))
    items = context if isinstance(context, list) else [context]
    return [_passage(item, number) for number, item in enumerate(items, 1)]


def _written_list(text: str) -> Any:
    """A list that stands in a cell as JSON, or as Python prints it."""
    with suppress(ValueError):
        return json.loads(text, strict=False)
    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            'The list of passages is malformed or cut short. Write it as ["One.", "Two."].'
        ) from error


def _passage(item: Any, number: int) -> Passage:
    if not isinstance(item, dict):
        return Passage(_text(item, f"Passage {number}"))
    fields = {str(name).casefold(): value for name, value in item.items()}
    text_key = next((key for key in _TEXT_KEYS if key in fields), None)
    if text_key is None:
        raise InputError(f"Passage {number} has no 'text'; found {list(item)}.")
    if isinstance(fields.get("metadata"), dict):
        fields = fields["metadata"] | fields
    source = next((str(fields[key]) for key in _SOURCE_KEYS if fields.get(key)), None)
    return passage_with(_text(fields[text_key], f"The text of passage {number}"), source, fields)


def _text(value: Any, name: str) -> str:
    """None is how a table's empty cell is written in JSON."""
    if not isinstance(value, str | None):
        raise InputError(f"{name} must be text, not {value!r:.60}.")
    return clean(value or "")
