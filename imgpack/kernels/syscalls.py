"""The C library's calls on files, for kernels."""

import os
import platform
import sys

import numpy as np
from numba import types

from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import S
from imgpack.kernels.making import empty
from imgpack.kernels.ranges import Paths

_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
close = types.ExternalFunction("close", types.intc(types.intc))
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.intp, types.int64))
_fadvise = types.ExternalFunction("posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc))
_futimens = types.ExternalFunction("futimens", types.intc(types.intc, types.uintp))
_syscall = types.ExternalFunction("syscall", types.intp(types.intp, types.intp, types.uintp))
_memcpy = types.ExternalFunction("memcpy", types.uintp(types.uintp, types.uintp, types.uintp))
_FOR_READING = os.O_RDONLY | os.O_CLOEXEC
_WILL_NEED = 3  # POSIX_FADV_WILLNEED
_LONGEST_PATH = 4096

# fstat goes by its number, since glibc has no function of that name before 2.33. Both CPUs lay out its answer alike.
_FSTAT = {"x86_64": 5, "aarch64": 80}.get(platform.machine(), 0) if sys.platform == "linux" else 0
_STATUS_WORDS = 18
_SIZE = 6
_SECONDS = 11
_NANOSECONDS = 12
KNOWS_VERSIONS = _FSTAT > 0


@inline
def copy_bytes(source: np.ndarray, start: int, end: int, target: np.ndarray, to: int) -> None:
    _memcpy(target[to:].ctypes.data, source[start:].ctypes.data, end - start)


@helper
def open_file(paths: Paths, number: int) -> int:
    """A descriptor, or -1."""
    if not 0 <= number < len(paths.edges) - 1:
        return -1
    first, last = paths.edges[number], paths.edges[number + 1]
    size = paths.start.size + last - first
    if not 0 <= first <= last <= paths.names.size or size >= _LONGEST_PATH:
        return -1
    path = empty(np.uint8, (size + 1,))
    copy_bytes(paths.start, 0, paths.start.size, path, 0)
    copy_bytes(paths.names, first, last, path, paths.start.size)
    path[size] = 0
    return _open_path(path)


@leaf
def _open_path(path: np.ndarray) -> int:
    """This is a separate function to keep `path` alive: Numba would free it as soon as its address was taken."""
    return S(_open(path.ctypes.data, _FOR_READING))


@inline
def read_into(descriptor: int, offset: int, size: int, buffer: np.ndarray, at: int) -> int:
    """Returns the number of bytes read, or -1."""
    if not (at >= 0 and 0 <= size <= buffer.size - at):
        return -1
    return _pread(descriptor, buffer[at:].ctypes.data, size, offset)


@inline
def advise(descriptor: int, offset: int, size: int) -> None:
    """Have the system start fetching these bytes. A size of 0 means all."""
    _fadvise(descriptor, offset, size, _WILL_NEED)


@inline
def touch(descriptor: int) -> None:
    _futimens(descriptor, 0)


@helper
def version_of(descriptor: int) -> tuple[int, int]:
    """The file's size, and when it was last modified, in nanoseconds. Both are -1 if that cannot be told."""
    status = empty(np.int64, (_STATUS_WORDS,))
    if not KNOWS_VERSIONS or _syscall(_FSTAT, descriptor, status.ctypes.data) != 0:
        return -1, -1
    return status[_SIZE], status[_SECONDS] * 10**9 + status[_NANOSECONDS]
