"""A value in a text, and the rule by which another text supports it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Size:
    """An amount in base units, with the margin within which it may be a rounding of another."""

    dimension: str
    amount: float
    unit: float
    margin: float


@dataclass
class Value:
    """The slice `start:end` of a text, as canonical forms such as "date 2021-3-3"."""

    start: int
    end: int
    forms: set[str]
    """What it means. There are several where it can be read in several ways."""
    implies: set[str] = field(default_factory=set)
    """The less precise forms that it supports: "14 kg" implies "number 14"."""
    fallbacks: list[set[str]] = field(default_factory=list)
    """Each set supports it too. "only number 14" is met by a bare "14", and not by "14 cm"."""
    certain: bool = True
    """Words such as "one" and "May" need not be values. They give support and need none."""
    sizes: list[Size] = field(default_factory=list)
    dimensions: set[str] = field(default_factory=set)
    """What an amount measures, apart from any rate. A date or an identifier has none."""

    @property
    def units(self) -> set[float]:
        return {size.unit for size in self.sizes}

    def is_comparable_to(self, other: "Value") -> bool:
        """Whether both are amounts of one kind. A bare number may be of any kind."""
        own, others = self.dimensions, other.dimensions
        return bool(own and others and (own & others or "number" in own | others))

    def is_worded_as(self, other: "Value") -> bool:
        """Whether the other is this value in other words, or a more precise form of it."""
        if all(form.startswith("number") for form in self.forms):
            return self.certain and other.certain and bool(self.forms & other.forms)
        return StatedValues([other]).supports(replace(self, fallbacks=[]))


class StatedValues:
    """The values of one text, indexed for look-up."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.forms: set[str] = set()
        self._amounts: dict[tuple[str, float], list[float]] = defaultdict(list)
        for value in values:
            self.forms |= value.forms | value.implies | {f"only {form}" for form in value.forms}
            for size in value.sizes:
                self._amounts[size.dimension, size.unit].append(size.amount)
        for amounts in self._amounts.values():
            amounts.sort()

    def supports(self, value: Value, *, rounding: bool = False) -> bool:
        """A conversion between units may always be rounded; any other amount only on request."""
        if value.forms & self.forms or any(forms <= self.forms for forms in value.fallbacks):
            return True
        return any(self._has_near(size, rounding) for size in value.sizes)

    def _has_near(self, size: Size, rounding: bool) -> bool:
        for (dimension, unit), amounts in self._amounts.items():
            if dimension == size.dimension and (rounding or unit != size.unit):
                index = bisect_right(amounts, size.amount - size.margin)
                if index < len(amounts) and amounts[index] < size.amount + size.margin:
                    return True
        return False
