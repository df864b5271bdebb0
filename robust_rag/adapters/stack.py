"""The adapters that a caller names: weights that change the model, and weights for its judge."""

import os
from collections.abc import Sequence
from pathlib import Path

from robust_rag.adapters import folder, loreft_store, store, tuned
from robust_rag.engine.language_model import LanguageModel
from robust_rag.errors import AdapterError

Name = str | os.PathLike[str]


def names_bundled_rl(name: Name) -> bool:
    """An adapter that the user has trained into a folder named "rl" comes first."""
    return name == "rl" and not Path("rl", folder.CONFIG_FILE).exists()


class Stack:
    """At most one adapter of each sort, read and checked as far as can be without the model."""

    def __init__(self, names: Sequence[Name]) -> None:
        paths = [folder.locate(n) for n in names if n != "auto" and not names_bundled_rl(n)]
        configs = [(path, folder.read_config(path, folder.BaseConfig)) for path in paths]
        judges = [path for path, config in configs if config.kind in store.KINDS]
        self._changes = [pair for pair in configs if pair[0] not in judges]
        self._configs = [config for _, config in configs]
        self._auto = "auto" in names
        self._rl = any(map(names_bundled_rl, names))
        if len(judges) + self._auto > 1 or len(self._changes) + self._rl > 1:
            raise AdapterError(
                f"The adapters {', '.join(map(str, names))} do not go together. A list takes "
                "one that changes the model, such as 'rl', and one with Grft's weights or a judge."
            )
        self._chosen = store.load_any(judges[0]) if judges else None
        loreft = (path for path, config in self._changes if config.kind == "loreft")
        self.edits = next(map(loreft_store.load, loreft), None)

    def revision_of(self, model: object) -> str | None:
        """The revision of this model that the named adapters were trained for, if they tell."""
        recorded = (config.revision for config in self._configs if config.base_model == model)
        return next(filter(None, recorded), None)

    def require_judging(self, *, asks_memory: bool) -> None:
        for path, config in self._changes:
            if not config.by_rl:  # the others reply in words of their own, which the judge misreads
                raise AdapterError(
                    f"{path} holds {config.kind} weights, which have no gate. Pass method='plain' "
                    "with them."
                )
            if config.kind == "full" and asks_memory:
                raise _no_memory_error(path)

    def require_memory(self, model: LanguageModel) -> None:
        """A model with RL weights merged in needs a judge that was calibrated on it."""
        untuned = tuned.base_before_rl(model)
        judge = store.config_of(self._chosen) if self._chosen else None
        if untuned and not (judge and judge.judge and judge.base_model != untuned):
            raise _no_memory_error(model.name)

    def judging(self, base: LanguageModel, method: str) -> store.Weights | None:
        if not (self._chosen or self._auto):
            return None
        return store.for_model(base, self._chosen, for_judge=method == "robust")

    def tuned(self, base: LanguageModel) -> LanguageModel:
        if self.edits:
            self.edits.config.require_base(base)
            return base
        if self._rl:
            return tuned.load(store.bundled_rl(base), base)
        return tuned.load(self._changes[0][0], base) if self._changes else base


def _no_memory_error(name: Name) -> AdapterError:
    return AdapterError(
        f"{name} has RL weights and no untuned model to ask closed-book. RL makes a model sure of "
        "its guesses, so true passages would be called conflicts. Give the LoRA as the adapter of "
        "the untuned model. Or pass method='robust' with use_memory=False, which checks replies "
        "against the passages alone, or method='plain'."
    )
