"""Tells the user that kernels are being compiled, and keeps the time that it takes. It needs no Numba."""

import contextlib
import functools
import sys
import time
from collections.abc import Iterator

_waits: list[tuple[float, float]] = []  # when each began and ended


@functools.cache
def _announce() -> None:
    doing = "compiling for this machine, once, which may take half a minute"
    print(f"imgpack: {doing}. After `imgpack doctor`, nothing is left to compile.", file=sys.stderr)


@contextlib.contextmanager
def waiting_for_compiler() -> Iterator[None]:
    _announce()
    started = time.perf_counter()
    try:
        yield
    finally:
        _waits.append((started, time.perf_counter()))


def compiling_since(moment: float) -> float:
    """The seconds since this reading of `time.perf_counter` in which any thread waited for a kernel."""
    seconds = 0.0
    for start, end in sorted(_waits):
        seconds += max(end - max(start, moment), 0)
        moment = max(moment, end)
    return seconds
