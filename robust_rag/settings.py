"""The arguments of `RobustLLM`, checked when they are given."""

import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from robust_rag.answer import Answer
from robust_rag.errors import AdapterError, InputError
from robust_rag.generators import Generator
from robust_rag.notices import Notices

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

Method = Literal["robust", "grft", "grft-requery", "plain"]
OnConflict = Literal["both", "context", "memory"]
Adapters = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


@dataclass(frozen=True)
class Settings:
    """The fields are the arguments of `RobustLLM`, which says what each means."""

    model: Any = DEFAULT_MODEL
    base_url: str | None = field(default=None, repr=False)  # may hold a password
    api_key: Any = field(default=None, repr=False)
    max_retries: int = 2
    adapter: Adapters = "auto"
    method: Method = "robust"
    on_conflict: OnConflict = "both"
    use_memory: bool = True
    screen: bool = True
    false_alarm_rate: float = 0.05
    notices: Notices | None = field(default_factory=Notices)
    max_tokens: int | None = 512
    temperature: float | None = 0.0
    thinking: bool = False
    stop: str | Sequence[str] | None = None
    timeout: float | None = None
    retriever_tools: Sequence[str] = ()
    on_verdict: Callable[[Answer], object] | None = None
    device: Any = "auto"
    dtype: Any = "auto"
    tokenizer: Any = None
    reader: str | os.PathLike[str] | None = None
    verifier: str | os.PathLike[str] | None = None
    revision: str | None = None
    model_kwargs: Mapping[str, Any] | None = field(default=None, repr=False)  # may hold a token
    chat_template_kwargs: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name, choices in (("method", Method), ("on_conflict", OnConflict)):
            allowed = get_args(choices)
            self._require(name, getattr(self, name) in allowed, f"one of {', '.join(allowed)}")
        self._require(
            "adapter",
            all(isinstance(name, str | os.PathLike) and name != "" for name in self.adapters),
            "'auto', 'rl', a folder, a Hub id, a list of these, or None",
        )
        self._require(
            "adapter",
            bool(self.adapters) or self.method in ("robust", "plain"),
            f"Grft weights for method={self.method!r}, or method='robust'",
        )
        for name in ("reader", "verifier"):
            self._require(
                name, isinstance(getattr(self, name), str | os.PathLike | None), "a folder"
            )
        self._require("use_memory", isinstance(self.use_memory, bool), "True or False")
        self._require(
            "use_memory",
            self.use_memory or (self.method == "robust" and self.on_conflict != "memory"),
            "False only with method='robust', and not with on_conflict='memory'",
        )
        rate = self.false_alarm_rate
        self._require("false_alarm_rate", _finite(rate) and 0 <= rate <= 0.5, "0 to 0.5")
        self._require("notices", isinstance(self.notices, Notices | None), "a Notices or None")
        self._require(
            "max_tokens",
            self.max_tokens is None or (type(self.max_tokens) is int and self.max_tokens > 0),
            "a whole number from 1, or None",
        )
        self._require(
            "temperature",
            self.temperature is None or (_finite(self.temperature) and self.temperature >= 0),
            "a number from 0, or None",
        )
        for name in ("screen", "thinking"):
            self._require(name, isinstance(getattr(self, name), bool), "True or False")
        whole = type(self.max_retries) is int
        self._require("max_retries", whole and self.max_retries >= 0, "a whole number from 0")
        self._require(
            "timeout",
            self.timeout is None or (_finite(self.timeout) and self.timeout > 0),
            "a number of seconds above 0, or None",
        )
        self._require(
            "stop",
            isinstance(self.stop, Sequence | None)
            and all(isinstance(stop, str) and stop for stop in self.stops),
            "strings that are not empty",
        )
        self._require(
            "retriever_tools",
            isinstance(self.retriever_tools, list | tuple)
            and all(isinstance(name, str) for name in self.retriever_tools),
            "a list of the tools' names",
        )
        plain = callable(self.on_verdict) and not inspect.iscoroutinefunction(self.on_verdict)
        self._require("on_verdict", plain or self.on_verdict is None, "a plain function, or None")
        self._check_server()
        if not self.is_local:
            self._refuse_what_needs_the_weights()

    @property
    def is_local(self) -> bool:
        """Whether our own engine runs the model."""
        return self.base_url is None and not isinstance(self.model, Generator)

    @property
    def adapters(self) -> tuple[Any, ...]:
        if isinstance(self.adapter, list | tuple):
            return tuple(self.adapter)
        return () if self.adapter is None else (self.adapter,)

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())

    def _check_server(self) -> None:
        if self.base_url is None:
            if self.api_key is not None:
                raise InputError("api_key goes with base_url; give the server's address too.")
        elif not isinstance(self.model, str):
            raise InputError("With base_url, model is a name on that server, not a loaded model.")
        # The default is told by identity, since a server may have a model of the same name.
        elif self.model is DEFAULT_MODEL or not self.model.strip():
            raise InputError("With base_url, give the model's name on that server.")

    def _refuse_what_needs_the_weights(self) -> None:
        if self.method in ("grft", "grft-requery"):
            raise AdapterError(
                f"method={self.method!r} edits the model's hidden states, which a server or a "
                "wrapped model does not give us. Use method='robust', or run the model in process."
            )
        if named := [name for name in self.adapters if name != "auto"]:
            raise AdapterError(
                f"The adapter {os.fspath(named[0])!r} needs the model's weights in this process, "
                "and this model runs elsewhere. To serve RL weights, merge them into the model "
                "with `python -m robust_rag.train merge`."
            )
        for name in ("tokenizer", "revision", "model_kwargs"):
            if getattr(self, name) is not None:
                raise InputError(f"{name} is for a model in this process, not one run elsewhere.")

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f"{name} is {getattr(self, name)!r}; use {wanted}.")


def _finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
