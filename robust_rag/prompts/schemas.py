"""JSON schemas, as a reply is asked for and held to them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from robust_rag.answer import Message
from robust_rag.errors import InputError
from robust_rag.prompts.turns import kind_of, last_user_turn

Schema = dict[str, Any]

DEFINITIONS = ("$defs", "definitions")
_PLAIN_KEYS = {"type", "anyOf", "title", "description", "default"}
_COMBINED = {"allOf", "anyOf", "oneOf", "$ref"}


def checked_schema(schema: object, name: str) -> Schema:
    if not isinstance(schema, Mapping):
        raise InputError(f"{name} is {kind_of(schema)}; give a JSON schema as a dict.")
    try:
        copy: Schema = json.loads(json.dumps(dict(schema)))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name} is not JSON: {error}") from error
    return copy


def closed(schema: Any) -> Any:
    """With no keys but those that it lists. A schema allows any by default, and a small model
    would make up more until its tokens ran out."""
    if not isinstance(schema, dict):
        return schema
    new = dict(schema)
    listed = schema.get("properties")
    if isinstance(listed, dict) and not schema.keys() & _COMBINED:
        required = schema.get("required", [])
        if isinstance(required, list) and all(isinstance(k, str) and k in listed for k in required):
            new.setdefault("additionalProperties", False)
    for key, value in schema.items():
        if key in ("properties", *DEFINITIONS) and isinstance(value, dict):
            new[key] = {name: closed(own) for name, own in value.items()}
        elif key in ("anyOf", "oneOf", "prefixItems") and isinstance(value, list):
            new[key] = value if listed else list(map(closed, value))
        elif key in ("items", "additionalProperties"):
            new[key] = closed(value)
    return new


def written(schema: Schema) -> str:
    """For a prompt. A flat object is a plain list, since a small model copies JSON that it sees."""
    fields = schema.get("properties")
    if not isinstance(fields, dict) or not all(map(_is_plain, fields.values())):
        return json.dumps(schema, ensure_ascii=False)
    lines = [str(schema.get("description", ""))]
    for name, field in fields.items():
        kinds = " or ".join(str(kind["type"]) for kind in field.get("anyOf", [field]))
        if name not in schema.get("required", ()):
            kinds += (
                f", by default {json.dumps(field['default'])}"
                if "default" in field
                else ", optional"
            )
        lines.append(f"- {name} ({kinds}): {field.get('description', '')}".rstrip(": "))
    return "\n".join(lines)


def _is_plain(field: Any) -> bool:
    if not isinstance(field, dict) or field.keys() - _PLAIN_KEYS:
        return False
    if isinstance(kinds := field.get("anyOf"), list):
        return all(_is_plain(kind) and "type" in kind for kind in kinds)
    return "type" in field and "anyOf" not in field


def cut_short(tokens: int) -> str:
    """The error's message for JSON that a token limit has ended."""
    return (
        f"The JSON was not whole after {tokens} tokens. Raise max_tokens, or give the schema's "
        "texts and lists a greatest length."
    )


def asking_for(schema: Schema, messages: Sequence[Message]) -> list[Message]:
    """The request goes last, so that all before it is read once for the check and the reply."""
    line = f"Reply in JSON, with the values filled in for this schema: {written(schema)}"
    if last_user_turn(messages) != len(messages) - 1:
        return [*messages, Message(role="user", content=line)]
    return [*messages[:-1], Message(role="user", content=f"{messages[-1]['content']}\n\n{line}")]
