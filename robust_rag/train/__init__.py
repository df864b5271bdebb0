"""The trainers. Run `python -m robust_rag.train --help`."""
