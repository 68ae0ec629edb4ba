"""Has idle cores compile kernels that will soon be needed. They arrive through the cache on disk."""

import atexit
import contextlib
import fcntl
import os
import pkgutil
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from imgpack.cpus import cpus_per_rank, usable_cpus
from imgpack.kernels.cache import machine_file
from imgpack.kernels.jit import Kernel

_MOST_PROCESSES = 4  # on a machine. Each takes 300 MB, and the longest kernel sets the pace anyway
_asked: set[Kernel] = set()


def compile_ahead(kernels: Sequence[Kernel]) -> None:
    """Starts processes that compile these kernels, which should be listed slowest first.

    The processes end when this one does. A kernel that they did not finish is compiled on first use.
    """
    wanted = [kernel for kernel in dict.fromkeys(kernels) if kernel not in _asked and kernel.missing]
    _asked.update(kernels)
    names = [f"{kernel.py_func.__module__}:{kernel.py_func.__name__}" for kernel in wanted]
    start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve({names!r}, {os.getpid()})"
    lacking = min(len(names), cpus_per_rank() - 1)
    for seat in range(min(usable_cpus() - 1, _MOST_PROCESSES)):
        if lacking and _start_in_seat(seat, start):
            lacking -= 1


def _start_in_seat(seat: int, program: str) -> bool:
    """A seat is a lock that the new process inherits, and so is free again however it ends. False if it is taken."""
    if (path := machine_file(f"compiler-{seat}")) is None:
        return False
    quiet = subprocess.DEVNULL  # this process reports any error when it compiles the kernel itself
    with contextlib.suppress(OSError), path.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        command = [sys.executable, "-c", program]
        process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, pass_fds=[lock.fileno()])
        atexit.register(_stop, process, os.getpid())
        return True
    return False


def compile_all(kernels: Sequence[Kernel]) -> None:
    """Compiles the kernels on all cores, and waits until all are done."""
    compile_ahead(kernels)
    for kernel in reversed(kernels):  # so that this process and the others meet in the middle
        for signature in kernel.declared:
            kernel.compile(signature)


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:  # and not a fork
        process.kill()
        process.wait()


def serve(names: list[str], owner: int) -> None:
    threading.Thread(target=_end_with, args=[owner], daemon=True).start()
    for name in names:
        pkgutil.resolve_name(name).compile_if_unclaimed()


def _end_with(owner: int) -> None:
    """Exits this process when its parent `owner` ends, even if the parent was killed."""
    while os.getppid() == owner:
        time.sleep(0.2)
    os._exit(0)
