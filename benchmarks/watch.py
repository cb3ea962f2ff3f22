"""The time and the peak memory of a command."""

import os
import subprocess
import sys

# A child's peak memory starts at its parent's, so the commands run under this small one.
_WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024e-9)
"""


def command(*arguments, environment=None):
    """Seconds and peak GB of one run of urfeld, which may replace its results."""
    line = [sys.executable, "-c", _WATCH, sys.executable, "-m", "urfeld", *map(str, arguments), "--overwrite"]
    return [float(word) for word in subprocess.check_output(line, env=os.environ | (environment or {})).split()]
