from dataclasses import replace
from datetime import date, datetime

import pytest

from robust_rag import Passage
from robust_rag.errors import InputError

DAY = date(2025, 3, 31)


@pytest.mark.parametrize(
    "given", [DAY, "2025-03-31", "2025-03-31T23:30:00Z", datetime(2025, 3, 31, 9)]
)
def test_a_date_is_kept_as_a_day(given):
    passage = replace(Passage("A", "a.txt", given, 2), text="B")
    assert (passage.text, passage.date, passage.priority) == ("B", DAY, 2)


@pytest.mark.parametrize(
    ("name", "value"),
    [("date", "01/02/2025"), ("date", 2025), ("priority", "high"), ("priority", 1.5)],
)
def test_a_bad_date_or_priority_is_refused(name, value):
    with pytest.raises(InputError, match=f"{name} is {value!r}"):
        Passage("A", **{name: value})
