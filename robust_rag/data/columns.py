"""The fields of a user's file of rows, whatever its format."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from robust_rag.errors import DataError

Rows = Iterator[tuple[str, Any]]  # (the place to name in an error, the row)


@dataclass(frozen=True)
class Columns:
    """The fields of one kind of file, and the names that they go by."""

    kind: str
    """What an error calls such a file."""
    fields: Mapping[str, str]
    """The field for each name, which is in lower case and has only letters and digits."""
    required: tuple[str, ...]
    passages: tuple[str, ...]
    """The fields that hold a passage or a list of them."""

    def field(self, name: str) -> str | None:
        return self.fields.get(re.sub(r"[\W_]", "", name.casefold()))

    def check_names(self, names: Iterable[str], where: str) -> None:
        found: dict[str, str] = {}
        for name in names:
            if field := self.field(name):
                if field in found:
                    raise DataError(f"{where}: has both '{found[field]}' and '{name}'; keep one.")
                found[field] = name
        for field in self.required:
            if field not in found:
                raise DataError(f"{where}: '{field}' is missing; found {list(names)}.")

    def values(self, row: Any, where: str) -> dict[str | None, Any]:
        """A row's values by field."""
        if not isinstance(row, dict):
            raise DataError(f"{where}: expected an object with {', '.join(self.required)}.")
        self.check_names(row, where)
        return {self.field(name): value for name, value in row.items()}
