"""One reader per format, and the stored result."""
