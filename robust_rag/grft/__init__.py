"""Grft at inference: what its gate reads, its edit, and the paper's two methods."""
