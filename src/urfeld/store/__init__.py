"""Atomic, versioned files, locks and the content cache."""
