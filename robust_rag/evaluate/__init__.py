"""Measure methods on held-out questions."""
