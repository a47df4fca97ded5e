"""Clocks, and silence for what they time."""

import contextlib
import io
import statistics
import time


def once(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def typical(function, seconds=2.0):
    """The median time of repeated calls, after one that warms up."""
    function()
    times = [once(function)]
    while sum(times) < seconds or len(times) < 2:
        times.append(once(function))
    return statistics.median(times)


@contextlib.contextmanager
def quietly():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield
