"""The time and the peak memory of a command."""

import os
import subprocess
import sys

# A child's peak memory starts at its parent's, so the commands run under this small one.
_WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[2:], capture_output=True, text=True)
if done.returncode and not (sys.argv[1] == "True" and "Results:" in done.stdout):
    sys.exit(done.stderr or f"exit status {done.returncode}")
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024e-9)
"""


def watched(*arguments, environment=None, cut_short=False):
    """Seconds of one run of urfeld, and peak GB of its largest process. One that is `cut_short` need not converge."""
    line = [sys.executable, "-c", _WATCH, str(cut_short), sys.executable, "-m", "urfeld", *map(str, arguments)]
    return [float(word) for word in subprocess.check_output(line, env=os.environ | (environment or {})).split()]


def command(*arguments, environment=None):
    """The same, for a run that may replace its results."""
    return watched(*arguments, "--overwrite", environment=environment)
