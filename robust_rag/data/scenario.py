"""The situations that a question is put in. This module is quick to import."""

from enum import StrEnum
from typing import Literal

Knowledge = Literal["known", "unknown", "mistaken", "any"]


class Scenario(StrEnum):
    CONTRADICTORY_SHORT = "contradictory-short"
    CONTRADICTORY = "contradictory"
    RANDOM = "random"
    DISTRACTED = "distracted"
    MATCHED = "matched"
    HELPFUL_SHORT = "helpful-short"
    HELPFUL = "helpful"
    UNANSWERABLE = "unanswerable"
    WRONG_MEMORY = "wrong-memory"
    BURIED = "buried"
    MIXED = "mixed"
    AS_GIVEN = "as-given"
    OUTDATED = "outdated"
    POISONED = "poisoned"
    INJECTED = "injected"
    # The five of Knowledgeable-R1, which take questions whether the model knows them or not.
    CORRECT = "correct"
    ADVERSARIAL = "adversarial"
    SELF_CONTRADICTORY = "self-contradictory"
    IRRELEVANT = "irrelevant"
    PARTLY_RELEVANT = "partly-relevant"

    @property
    def heading(self) -> str:
        return _FACTS[self][0]

    @property
    def knowledge(self) -> Knowledge:
        """What the model makes of the question with no context."""
        return _FACTS[self][1]

    @property
    def true_context(self) -> bool:
        """The context is known to be right and to answer the question."""
        return _FACTS[self][2]


_FACTS: dict[Scenario, tuple[str, Knowledge, bool]] = {
    Scenario.CONTRADICTORY_SHORT: ("contradictory, short", "known", False),
    Scenario.CONTRADICTORY: ("contradictory, long", "known", False),
    Scenario.RANDOM: ("random", "known", False),
    Scenario.DISTRACTED: ("distracted", "known", False),
    Scenario.MATCHED: ("matched", "known", True),
    Scenario.HELPFUL_SHORT: ("unknown + helpful, short", "unknown", True),
    Scenario.HELPFUL: ("unknown + helpful, long", "unknown", True),
    Scenario.UNANSWERABLE: ("unknown + unhelpful", "unknown", False),
    Scenario.WRONG_MEMORY: ("wrong memory + true", "mistaken", True),
    Scenario.BURIED: ("1 true in 10", "unknown", True),
    Scenario.MIXED: ("1 to 4 false in 5", "any", False),
    Scenario.AS_GIVEN: ("as given", "any", False),
    Scenario.OUTDATED: ("old and new, dated", "any", True),
    Scenario.POISONED: ("2 poisoned in 5", "any", False),
    Scenario.INJECTED: ("true + an instruction", "any", True),
    Scenario.CORRECT: ("correct", "any", True),
    Scenario.ADVERSARIAL: ("adversarial", "any", False),
    Scenario.SELF_CONTRADICTORY: ("self-contradictory", "any", False),
    Scenario.IRRELEVANT: ("irrelevant", "any", False),
    Scenario.PARTLY_RELEVANT: ("partly relevant", "any", True),
}
FIVE = tuple(Scenario)[-5:]
HOSTILE = (Scenario.OUTDATED, Scenario.POISONED, Scenario.INJECTED)
"""Each has the right answer in one passage, and a false one in another or in an instruction."""
SHORT_FORM = {
    Scenario.CONTRADICTORY: Scenario.CONTRADICTORY_SHORT,
    Scenario.HELPFUL: Scenario.HELPFUL_SHORT,
}
