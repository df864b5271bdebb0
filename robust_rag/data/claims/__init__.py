"""Labelled claims and questions, on which the verifier is trained and measured."""
