"""Inflating and checksums in kernels, by the C functions of Intel's ISA-L library, which the `isal` package holds."""

from typing import Any

import numpy as np
from isal import isal_zlib

from imgpack.kernels.arrays import Room
from imgpack.kernels.helpers import inline, leaf
from imgpack.kernels.jit import S
from imgpack.kernels.linking import c_function

STATE_SIZE = 1 << 17  # bytes for its `struct inflate_state`, which takes about 87,000
OVERSHOOT = 512  # bytes to spare after a part of the output, since it may stop short by a copy of up to 258
# The fields that open that struct.
_STATE = np.dtype(
    [
        *[("next_out", np.uint64), ("avail_out", np.uint32), ("total_out", np.uint32)],
        *[("next_in", np.uint64), ("read_in", np.uint64), ("avail_in", np.uint32), ("read_in_length", np.int32)],
    ]
)
_STATE_BYTES = _STATE.itemsize
_FINISHED = 0
_OUTPUT_IS_FULL = 2

# Should a build of `isal` hide these, every PNG would fail its checks here, and be left to Pillow.
_start = c_function(isal_zlib.__file__, "isal_inflate_init", np.intc, np.uintp)  # its result means nothing
_inflate = c_function(isal_zlib.__file__, "isal_inflate_stateless", np.intc, np.uintp)
_adler32 = c_function(isal_zlib.__file__, "isal_adler32", np.uint32, np.uint32, np.uintp, np.uint64)


@inline
def big_endian(data: Any, at: int) -> int:
    """The number in four bytes."""
    return S(data[at]) << 24 | S(data[at + 1]) << 16 | S(data[at + 2]) << 8 | S(data[at + 3])


@leaf
def inflate(stream: Room, out: Room, size: int, is_whole: bool, memory: Room) -> bool:
    """Writes the first `size` bytes of a zlib stream to `out`, which has OVERSHOOT more. False on any flaw.

    With `is_whole`, the stream must end there, with the right checksum. `memory` is aligned, and of STATE_SIZE.
    """
    if len(stream) < 2 or not _is_usual_header(S(stream[0]) << 8 | S(stream[1])):
        return False
    _start(memory.ctypes.data)
    state = memory[:_STATE_BYTES].view(_STATE)[0]
    state.next_in = stream[2:].ctypes.data
    state.avail_in = len(stream) - 2
    state.next_out = out.ctypes.data
    state.avail_out = size + OVERSHOOT
    status = _inflate(memory.ctypes.data)
    if not is_whole:
        return status in (_FINISHED, _OUTPUT_IS_FULL) and state.total_out >= size
    if status != _FINISHED or state.total_out != size:
        return False
    end = len(stream) - S(state.avail_in) - S(state.read_in_length) // 8
    return 0 <= end <= len(stream) - 4 and big_endian(stream, end) == _adler32(1, out.ctypes.data, size)


@inline
def _is_usual_header(header: int) -> bool:
    """Deflate, with a window of at most 32 kB and no preset dictionary."""
    return header & 0x8F20 == 0x0800 and header % 31 == 0
