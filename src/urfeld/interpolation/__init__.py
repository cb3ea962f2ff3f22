"""Interpolation along one axis, and over a box of parameters."""
