"""Gaussian fields and biased tracers with a known truth."""
