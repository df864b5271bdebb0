"""Numbers, quantities, dates, identifiers and names, compared by what they mean.

Texts may be in English, German, Spanish or French, and two texts need not share a language.
"""

from robust_rag.check.values.names import confused_names
from robust_rag.check.values.reading import (
    amounts_to_compare,
    find_values,
    in_units_of,
    stated_values,
    unsupported_values,
)
from robust_rag.check.values.value import Value

__all__ = [
    "Value",
    "amounts_to_compare",
    "confused_names",
    "find_values",
    "in_units_of",
    "stated_values",
    "unsupported_values",
]
