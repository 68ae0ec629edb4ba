"""Many system calls in one kernel. `ranges` has three rows: descriptors, offsets and sizes."""

import numpy as np
from numba import types

from imgpack.kernels.jit import kernel

_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.intp, types.int64))
_fadvise = types.ExternalFunction("posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc))
_WILL_NEED = 3


@kernel
def read_ranges(ranges: np.ndarray, buffer: np.ndarray) -> bool:
    """Fill `buffer` with the ranges, end to end. False if one came short."""
    at = 0
    for i in range(ranges.shape[1]):
        size = ranges[2, i]
        if not 0 <= size <= buffer.size - at:
            return False
        if size and _pread(ranges[0, i], buffer[at:].ctypes.data, size, ranges[1, i]) != size:
            return False
        at += size
    return True


@kernel
def advise_ranges(ranges: np.ndarray) -> None:
    for i in range(ranges.shape[1]):
        if ranges[2, i] > 0:
            _fadvise(ranges[0, i], ranges[1, i], ranges[2, i], _WILL_NEED)
