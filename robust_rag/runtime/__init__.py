"""Loading torch models and running them fast, for the engine and the encoders alike."""
