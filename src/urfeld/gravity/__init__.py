"""Lagrangian perturbation theory."""
