"""Grids, Fourier modes, filters and particle-mesh assignment."""
