"""Priors and posteriors. Nothing here knows any physics."""
