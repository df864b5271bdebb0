"""Read and change a framework model's settings, by the names that providers give them."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from robust_rag.generators.base import Prompt, Purpose

Model = TypeVar("Model", bound=BaseModel)

_LIMITS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "num_predict",
)
_NESTED = ("model_kwargs", "additional_kwargs", "generate_kwargs", "extra_body", "options")
# These would turn a check's short answer into JSON, a tool call or a web search.
_REPLY_ONLY = ("tools", "tool_choice", "parallel_tool_calls", "response_format", "format")
_IN_PROCESS = ("ChatLlamaCpp", "ChatMLX", "LlamaCPP", "HuggingFaceLLM", "MLXLLM")
_NOT_IDENTITY = re.compile(
    r"api_?key|(^|_)(key|token)$|secret|password|auth|credential|header|cookie"
    r"|^(callbacks|callback_manager|cache|tags|metadata|profile|verbose|rate_limiter)$",
    re.IGNORECASE,
)
_USER_AND_PASSWORD = re.compile(r"(?<=//)[^/@\s]*@")
_DEEPEST = 12


def is_a(model: object, *class_names: str) -> bool:
    """By name, since no provider's package is a requirement."""
    return any(kind.__name__ in class_names for kind in type(model).__mro__)


def is_ollama(model: object) -> bool:
    return is_a(model, "ChatOllama", "Ollama")


def runs_in_process(model: object) -> bool:
    return is_a(model, *_IN_PROCESS) or _is_pipeline(model)


def name_of(model: object) -> str:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return next((name for name in names if name and isinstance(name, str)), type(model).__name__)


def takes_limit(model: BaseModel) -> bool:
    return is_ollama(model) or _has_field(model, *_LIMITS)


def takes_temperature(model: BaseModel) -> bool:
    profile = getattr(model, "profile", None)
    refuses = isinstance(profile, Mapping) and profile.get("temperature") is False
    return _has_field(model, "temperature") and not refuses


def adjusted(
    model: Model, options: Mapping[str, Any], prompt: Prompt, thinking: bool | None
) -> tuple[Model, dict[str, Any]]:
    """The model and its call options for one prompt. Where a field differs, the model is a copy."""
    changes = _changes(model, prompt, thinking)
    fields = {name: getattr(model, name) for name in type(model).model_fields}
    changed = fields | _changed(fields, changes, model)
    update = {name: value for name, value in changed.items() if value is not fields[name]}
    options = {**options, **_changed(options, changes, model)}
    kept = {name: value for name, value in options.items() if _is_sent(name, value, changes)}
    return model.model_copy(update=update) if update else model, kept


def settings_of(value: Any, depth: int = 0) -> Any:
    """A model's settings as JSON types, without its secrets."""
    if depth > _DEEPEST:
        return None
    if isinstance(value, BaseModel):
        fields = {name: getattr(value, name, None) for name in type(value).model_fields}
        return [type(value).__qualname__, settings_of(fields, depth + 1)]
    if isinstance(value, Mapping):
        return {
            str(name): settings_of(item, depth + 1)
            for name, item in value.items()
            if not _NOT_IDENTITY.search(str(name))
        }
    if isinstance(value, list | tuple):
        return [settings_of(item, depth + 1) for item in value]
    if isinstance(value, str):
        return _USER_AND_PASSWORD.sub("", value)
    if isinstance(value, int | float | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)


def _changes(model: BaseModel, prompt: Prompt, thinking: bool | None) -> dict[str, Any]:
    """New values under every name that a provider may use. None removes a setting."""
    changes: dict[str, Any] = {}
    if prompt.max_tokens is not None:
        changes |= dict.fromkeys(_LIMITS, prompt.max_tokens)
    if prompt.temperature is not None:
        changes["temperature"] = prompt.temperature
    if prompt.seed is not None:
        changes["seed"] = prompt.seed
    if prompt.purpose is not Purpose.REPLY:
        thinking = False
        changes |= dict.fromkeys(_REPLY_ONLY) | {"json_mode": False}
    if not prompt.purpose.is_shown:
        changes["cache"] = False  # a cache would give every sample the same text
    if is_ollama(model) and thinking is not None:
        changes |= dict.fromkeys(("reasoning", "thinking", "think"), thinking)
    elif thinking is False:
        changes |= dict.fromkeys(("thinking", "thinking_dict"))
    return changes


def _changed(
    values: Mapping[str, Any], changes: Mapping[str, Any], model: object
) -> dict[str, Any]:
    """The entries that the changes touch, also inside the dicts that providers pass on."""
    touched = {name: changes[name] for name in values if name in changes}
    for name in _NESTED:
        if not isinstance(inner := values.get(name), Mapping):
            continue
        own = {key: changes[key] for key in inner if key in changes}
        if is_ollama(model):  # its options are in this dict, or else in fields
            own |= {k: changes[k] for k in ("num_predict", "temperature", "seed") if k in changes}
        if own:
            touched[name] = {k: v for k, v in {**inner, **own}.items() if _is_sent(k, v, changes)}
    return touched


def _is_sent(name: str, value: object, changes: Mapping[str, Any]) -> bool:
    return value is not None or name not in changes


def _has_field(model: BaseModel, *names: str) -> bool:
    return not _is_pipeline(model) and any(name in type(model).model_fields for name in names)


def _is_pipeline(model: object) -> bool:
    """`ChatHuggingFace` ignores its own fields when it runs a local pipeline."""
    return is_a(getattr(model, "llm", None), "HuggingFacePipeline")
