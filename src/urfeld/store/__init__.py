"""Atomic, versioned files and the content cache."""
