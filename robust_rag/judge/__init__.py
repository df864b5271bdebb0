"""Evidence in, verdict and wording out."""
