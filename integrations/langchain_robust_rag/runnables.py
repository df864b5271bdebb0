"""Find and replace the chat models inside bindings, retries and fallbacks."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.retry import RunnableRetry

from robust_rag.errors import InputError
from robust_rag.generators.wrapped.models import is_a

Replace = Callable[[BaseChatModel, dict[str, Any]], Runnable[Any, Any]]
"""Is given a chat model and the options that are bound to it."""


def rebuilt(runnable: Any, replace: Replace, options: Mapping[str, Any]) -> Runnable[Any, Any]:
    """A copy with each chat model replaced. A configurable model takes its defaults."""
    if isinstance(runnable, BaseChatModel):
        return replace(runnable, dict(options))
    if isinstance(runnable, RunnableBindingBase):
        bound = rebuilt(runnable.bound, replace, {**runnable.kwargs, **options})
        return runnable.model_copy(update={"bound": bound, "kwargs": {}})
    if isinstance(runnable, RunnableWithFallbacks):
        first, *others = (rebuilt(own, replace, options) for own in runnable.runnables)
        return runnable.model_copy(update={"runnable": first, "fallbacks": others})
    if isinstance(runnable, DynamicRunnable):
        return rebuilt(runnable.prepare()[0], replace, options)
    if is_a(runnable, "_ConfigurableModel"):  # from `init_chat_model`, in the langchain package
        if "model" not in runnable._default_config:
            raise InputError("The configurable model has no default; name one in init_chat_model.")
        return rebuilt(runnable._model(), replace, options)
    raise InputError(
        f"The model is a {type(runnable).__name__}; give a chat model, or one from its bind, "
        "with_config, with_retry or with_fallbacks."
    )


def resolved(runnable: Any) -> tuple[Runnable[Any, Any], list[BaseChatModel], dict[str, Any]]:
    """The runnable with nothing left to configure, its chat models, and the first one's options."""
    found: list[tuple[BaseChatModel, dict[str, Any]]] = []

    def note(model: BaseChatModel, options: dict[str, Any]) -> Runnable[Any, Any]:
        found.append((model, options))
        return model.bind(**options) if options else model

    fixed = rebuilt(runnable, note, {})
    return fixed, [model for model, _ in found], found[0][1]


def recovers(runnable: Any) -> bool:
    """Whether it retries or falls back, which LangChain does in full for a whole reply alone."""
    if isinstance(runnable, RunnableRetry | RunnableWithFallbacks):
        return True
    return isinstance(runnable, RunnableBindingBase) and recovers(runnable.bound)
