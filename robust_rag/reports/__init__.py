"""Check a log of replies, and show answers as HTML."""
