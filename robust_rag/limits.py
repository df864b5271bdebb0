"""What one call may bring, and how many may wait. Past these, a call is refused at once."""

MAX_CHARACTERS = 8_000_000
"""In a prompt and its passages. The model's window is nearly always the lower limit."""
MAX_PASSAGES = 1_000
MAX_WAITING_CALLS = 10_000
"""For a model in this process. A batch is one call, however long."""
MAX_REPLY_CHARACTERS = 100_000
"""In a reply that `Checker` is given."""
