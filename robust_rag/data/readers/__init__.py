"""Readers of public data sets, each from its own schema into records."""
