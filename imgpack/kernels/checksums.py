"""Checksums in kernels, by the ISA-L library in the `isal` package. It picks code for the CPU, on x86 and on ARM."""

import numpy as np
from isal import isal_zlib

from imgpack.kernels.arrays import Integers
from imgpack.kernels.helpers import inline
from imgpack.kernels.jit import S, kernel
from imgpack.kernels.linking import c_function
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import Checksums

LONGEST = 0x7FFFF000  # bytes that one call may check, or read
_ALL_SET = 0xFFFFFFFF

# Should a build of `isal` hide these, every chunk would fail its checks here, and be read sample by sample.
_crc32c = c_function(isal_zlib.__file__, "crc32_iscsi", np.uint32, np.uintp, np.intc, np.uint32)
_crc32 = c_function(isal_zlib.__file__, "crc32_gzip_refl", np.uint32, np.uint32, np.uintp, np.uint64)


@inline
def crc32c(data: np.ndarray, so_far: int) -> int:
    """`so_far` is the checksum of the bytes before these, or 0."""
    if len(data) > LONGEST:
        return -1
    return S(_crc32c(data.ctypes.data, len(data), so_far ^ _ALL_SET)) ^ _ALL_SET


@inline
def crc32(data: np.ndarray) -> int:
    """The checksum of zip files and PNGs."""
    return S(_crc32(0, data.ctypes.data, len(data)))


@kernel
def all_match(chunk: Ragged, checksums: Checksums, rows: Integers) -> bool:
    """Whether each string has its row's CRC32C."""
    if not len(chunk.starts) == len(chunk.ends) == len(rows):
        return False
    for at in range(len(rows)):
        start, end = chunk.starts[at], chunk.ends[at]
        if not (0 <= start <= end <= chunk.data.size and 0 <= rows[at] < len(checksums)):
            return False
        if crc32c(chunk.data[start:end], 0) != checksums[rows[at]]:
            return False
    return True
