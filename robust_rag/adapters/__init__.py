"""The Grft edit, and its weights on disk."""
