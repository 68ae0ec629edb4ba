"""Many system calls in one kernel."""

import os
from typing import NamedTuple

from numba import types

from imgpack.kernels.arrays import Data, Integers, Room
from imgpack.kernels.helpers import inline
from imgpack.kernels.jit import kernel

_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_close = types.ExternalFunction("close", types.intc(types.intc))
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.intp, types.int64))
_fadvise = types.ExternalFunction("posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc))
_FOR_READING = os.O_RDONLY | os.O_CLOEXEC
_WILL_NEED = 3  # POSIX_FADV_WILLNEED


class FileTable(NamedTuple):
    descriptors: Integers  # -1 for a file that is to be opened for each call
    paths: Data  # end to end, each with a zero after it
    path_starts: Integers


@inline
def _borrow(files: FileTable, number: int) -> int:
    if files.descriptors[number] >= 0:
        return files.descriptors[number]
    return _open(files.paths[files.path_starts[number] :].ctypes.data, _FOR_READING)


@inline
def _give_back(files: FileTable, number: int, descriptor: int) -> None:
    if descriptor >= 0 and descriptor != files.descriptors[number]:
        _close(descriptor)


@kernel
def read_ranges(files: FileTable, numbers: Integers, offsets: Integers, sizes: Integers, buffer: Room) -> bool:
    """Fill `buffer` with the ranges, end to end. False if one came short."""
    at = 0
    for i in range(len(sizes)):
        if not 0 <= sizes[i] <= buffer.size - at:
            return False
        descriptor = _borrow(files, numbers[i])
        got = _pread(descriptor, buffer[at:].ctypes.data, sizes[i], offsets[i])
        _give_back(files, numbers[i], descriptor)
        if got != sizes[i]:
            return False
        at += got
    return True


@kernel
def advise_ranges(files: FileTable, numbers: Integers, offsets: Integers, sizes: Integers) -> None:
    for i in range(len(sizes)):
        if sizes[i] > 0:
            descriptor = _borrow(files, numbers[i])
            _fadvise(descriptor, offsets[i], sizes[i], _WILL_NEED)
            _give_back(files, numbers[i], descriptor)
