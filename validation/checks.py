"""Runs the parts of a validation."""

from pathlib import Path


def run_parts(parts, shared, *names):
    """A part yields lines of text, each with whether it passed. Gives the exit status."""
    parts, passed = {part.__name__: part for part in parts}, True
    for name in names or parts:
        for text, good in parts[name](Path(shared).resolve()):
            print(f"{'ok  ' if good else 'FAIL'} {name}: {text}", flush=True)
            passed &= bool(good)
    return 0 if passed else 1
