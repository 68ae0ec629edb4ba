"""Many system calls in one kernel."""

import numpy as np
from numba import types

from imgpack.kernels.jit import kernel

_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.intp, types.int64))
_fadvise = types.ExternalFunction("posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc))
_WILL_NEED = 3  # POSIX_FADV_WILLNEED


@kernel
def read_ranges(descriptors: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, buffer: np.ndarray) -> bool:
    """Fill `buffer` with the ranges, end to end. False if one came short."""
    at = 0
    for i, size in enumerate(sizes):
        if not 0 <= size <= buffer.size - at:
            return False
        if size and _pread(descriptors[i], buffer[at:].ctypes.data, size, offsets[i]) != size:
            return False
        at += size
    return True


@kernel
def advise_ranges(descriptors: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> None:
    for i, size in enumerate(sizes):
        if size > 0:
            _fadvise(descriptors[i], offsets[i], size, _WILL_NEED)
