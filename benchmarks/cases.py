"""Every case, and the measuring of one."""

import os
import resource
import tempfile
from pathlib import Path

from benchmarks import data, runs, steps

CASES = {**steps.CASES, **data.CASES, **runs.CASES}


def measure(name, scale, scratch):
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=scratch)
    timings = CASES[name](scale, Path(scratch))
    return timings, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
