"""Grft at inference: what its gate reads, its edit, and the paper's two methods."""

from typing import Literal

FeatureGroup = Literal["prompt-state", "draft-states", "draft", "closed-book"]
"""What a recipe can give a gate to read. It stands here, so that a recipe needs no torch."""
