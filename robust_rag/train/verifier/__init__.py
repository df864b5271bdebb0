"""Train the verifier: LoRA on an entailment model, and then the heads that calibrate it."""
