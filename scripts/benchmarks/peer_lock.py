"""A gauge of Python's interpreter lock. A loader that holds it for 1/N of its CPU time can use N cores at most."""

import ctypes
import os
import subprocess
from pathlib import Path
from unittest import mock

from imgpack.bench.measuring.forks import Forks


def watched_forks(work: Path) -> Forks:
    """Processes in which `counters` works. That needs a C compiler, and a Python that is built as a shared library."""
    library = work / "lock.so"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c"), "-ldl"], check=True
    )
    with mock.patch.dict(os.environ, LD_PRELOAD=str(library)):
        return Forks(work / "lock.log")


def counters() -> tuple[float, int]:
    """The seconds of CPU time for which this process has held the lock, and how often it has released it."""
    library = ctypes.PyDLL(os.environ["LD_PRELOAD"])
    held_ns, releases = (ctypes.c_longlong.in_dll(library, name).value for name in ("held_ns", "releases"))
    if not releases:
        raise RuntimeError("this Python is not built as a shared library, so its lock cannot be watched")
    return held_ns / 1e9, releases
