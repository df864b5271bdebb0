"""Small encoder models that read passages for the check."""
