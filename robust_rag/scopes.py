"""Scopes: the calls among which we may reuse what a caller sent.

Reuse shows. A cached prompt is answered sooner, and an answer that we recognise keeps its verdict.
If callers shared either, each could test a guess at what another had sent.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from robust_rag.errors import InputError
from robust_rag.request import Request

_open_scope: ContextVar[str | None] = ContextVar("robust_rag_scope", default=None)


@contextmanager
def opened(name: str) -> Iterator[None]:
    """Make this the scope of the thread's or task's calls that name none of their own."""
    _require_name(name)
    token = _open_scope.set(name)
    try:
        yield
    finally:
        _open_scope.reset(token)


def scoped(request: Request) -> Request:
    """The request with its own scope, or else with the one that is open now."""
    if request.scope is None:
        return replace(request, scope=_open_scope.get())
    _require_name(request.scope)
    return request


def _require_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise InputError(f"scope is {name!r}; use a string that is not empty, such as a user's id.")
