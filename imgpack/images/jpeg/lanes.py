"""Huffman decoding of several runs of blocks at once.

One run is a chain: a code's length must be known before the next can be read, so the CPU mostly waits. Runs from
different rows are independent, and a step with no branch lets the CPU overlap them. All that a step touches lies
at fixed offsets in one buffer, which leaves the registers to the lanes. A lane is a bit position and a cursor,
the number of the next coefficient in zigzag order, counted across all lanes' blocks.
"""

import numpy as np

from imgpack.images.jpeg.arithmetic import PLACES
from imgpack.images.jpeg.entropy import LARGEST_DC_CATEGORY
from imgpack.kernels.jit import S, U, inline, kernel, leaf
from imgpack.kernels.simd import load_big_endian, load_i8, load_i16, load_u8, store_i16

LANES, MOST_BLOCKS = 4, 1536  # blocks in a lane
_SHORT_BITS, _FIRST_LONG = 10, 0xF800  # longer codes, padded to 16 bits, must be at least this
_LONG = 4 << _SHORT_BITS
_TABLE_SHIFT = 14

# A table entry: the bits of code and value (0: see the long codes), the zeros to skip, and what turns those bits
# into an index of _VALUES. Each table has the short codes, then the long ones.
_VALUES = 0
_UNZIGZAG = _VALUES + (4 << LARGEST_DC_CATEGORY)
_TABLES = _UNZIGZAG + 64
CHOICES = _TABLES + (8 << _TABLE_SHIFT)  # the table for each cursor
COEFFICIENTS = CHOICES + 64 * LANES * MOST_BLOCKS
BITS = COEFFICIENTS + 128 * LANES * MOST_BLOCKS
OVERRUN = 64 * 4 * MOST_BLOCKS  # a lane cannot read further past its start, whatever the data


def new_work(size: int) -> np.ndarray:
    """A buffer with room for `size` bytes from BITS on."""
    work, values = np.zeros(BITS + size, np.uint8), np.arange(2 << LARGEST_DC_CATEGORY)
    top = 1 << np.log2(np.maximum(values, 1)).astype(int)  # a 1 bit, then the value's bits
    signed = np.where(values - top >= top // 2, values - top, values - 2 * top + 1)
    work[_VALUES:_UNZIGZAG] = signed.astype(np.int16).view(np.uint8)
    work[_UNZIGZAG:_TABLES] = (PLACES - np.arange(64)).astype(np.int8).view(np.uint8)
    return work


@kernel
def fill_table(data: np.ndarray, at: int, number: int, work: np.ndarray) -> bool:
    """Set up table `number` (0 to 3 DC, 4 to 7 AC) from its definition at data[at]. False if it does not suit."""
    start = _TABLES + (number << _TABLE_SHIFT)
    table = work[start : start + (1 << _TABLE_SHIFT)].view(np.uint32)
    code = filled = 0
    symbols = at + 17
    for length in range(1, 17):
        for _ in range(data[at + length]):
            run, size = S(data[symbols]) >> 4, S(data[symbols]) & 15
            if size > LARGEST_DC_CATEGORY or code >> length or (number < 4 and run):
                return False
            skipped = 63 if number >= 4 and size == 0 and run != 15 else run
            entry = ((1 - code) << size & 0xFFFF) << 16 | skipped << 8 | (length + size)
            if length <= _SHORT_BITS:
                first, filled = filled, (code + 1) << (_SHORT_BITS - length)
                table[first:filled] = entry
            elif code << (16 - length) >= _FIRST_LONG:
                first = _LONG // 4 + (code << (16 - length)) - _FIRST_LONG
                table[first : first + (1 << (16 - length))] = entry
            else:
                return False
            code, symbols = code + 1, symbols + 1
        code <<= 1
    table[filled : _LONG // 4] = 0
    return True


@inline
def _step(work: np.ndarray, position: int, cursor: int) -> tuple[int, int]:
    word = load_big_endian(work, BITS + (position >> 3)) << U(position & 7)
    table = load_u8(work, CHOICES + cursor) << _TABLE_SHIFT
    entry = table + 4 * S(word >> U(64 - _SHORT_BITS))
    length = load_u8(work, _TABLES + entry)
    if length == 0:
        entry = table + _LONG + 4 * (S(word >> U(48)) & (0xFFFF - _FIRST_LONG))
        length = load_u8(work, _TABLES + entry)
    cursor = min(cursor + load_u8(work, _TABLES + entry + 1), cursor | 63)
    value = (S(word >> U(-length & 63)) + load_i16(work, _TABLES + entry + 2)) & ((2 << LARGEST_DC_CATEGORY) - 1)
    place = cursor + load_i8(work, _UNZIGZAG + (cursor & 63))
    store_i16(work, COEFFICIENTS + 2 * place, load_i16(work, _VALUES + 2 * value))
    return position + length, cursor + 1


@leaf
def advance(work: np.ndarray, lanes: np.ndarray, busy: int) -> None:
    """Decode in the first `busy` lanes (rows of position, cursor and stop) until one reaches its stop."""
    p0, c0, s0, p1, c1, s1 = lanes[0, 0], lanes[0, 1], lanes[0, 2], lanes[1, 0], lanes[1, 1], lanes[1, 2]
    p2, c2, s2, p3, c3, s3 = lanes[2, 0], lanes[2, 1], lanes[2, 2], lanes[3, 0], lanes[3, 1], lanes[3, 2]
    if busy == 4:
        while (c0 - s0) & (c1 - s1) & (c2 - s2) & (c3 - s3) < 0:
            p0, c0 = _step(work, p0, c0)
            p1, c1 = _step(work, p1, c1)
            p2, c2 = _step(work, p2, c2)
            p3, c3 = _step(work, p3, c3)
    elif busy > 1:
        while (c0 - s0) & (c1 - s1) < 0:
            p0, c0 = _step(work, p0, c0)
            p1, c1 = _step(work, p1, c1)
    else:
        while c0 < s0:
            p0, c0 = _step(work, p0, c0)
    lanes[0, 0], lanes[0, 1], lanes[1, 0], lanes[1, 1] = p0, c0, p1, c1
    lanes[2, 0], lanes[2, 1], lanes[3, 0], lanes[3, 1] = p2, c2, p3, c3
