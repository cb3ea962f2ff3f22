"""The field-level likelihood, and inference with the initial field known."""
