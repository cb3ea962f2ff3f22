"""Bias operators on the grid, and their advection."""
