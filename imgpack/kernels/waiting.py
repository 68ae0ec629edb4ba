"""Tells the user that kernels are being compiled, and keeps the time that it takes. It needs no Numba."""

import contextlib
import fcntl
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_ONE_START = 60  # seconds. Processes whose waits are closer than this are taken to have started together
_waits: list[tuple[float, float]] = []  # when each began and ended
_has_waited = False


@contextlib.contextmanager
def waiting_for_compiler(note: Path | None) -> Iterator[None]:
    """`note` is a file that this machine's processes share, so that only the first of them prints the notice."""
    global _has_waited
    is_first_wait = not _has_waited
    _has_waited = True
    if not _renew(note) and is_first_wait:
        doing = "compiling for this machine, once, which may take half a minute"
        print(f"imgpack: {doing}. After `imgpack doctor`, nothing is left to compile.", file=sys.stderr)
    started = time.perf_counter()
    try:
        yield
    finally:
        _waits.append((started, time.perf_counter()))
        _renew(note)


def _renew(note: Path | None) -> bool:
    """Writes the time into the note, and returns whether some process had done so recently."""
    if note is None:
        return False
    try:
        with open(os.open(note, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            last = int.from_bytes(file.read(8), "little")
            os.pwrite(file.fileno(), int(time.time()).to_bytes(8, "little"), 0)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # another process is writing it at this moment
    return abs(time.time() - last) < _ONE_START


def compiling_since(moment: float) -> float:
    """The seconds since this reading of `time.perf_counter` in which any thread waited for a kernel."""
    seconds = 0.0
    for start, end in sorted(_waits):
        seconds += max(end - max(start, moment), 0)
        moment = max(moment, end)
    return seconds
