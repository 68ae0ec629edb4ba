"""Huffman decoding of several runs of blocks at once.

One run is a chain: a code's length must be known before the next can be read, so the CPU mostly waits. Runs from
different rows are independent, and a step with no branch lets the CPU overlap them. All that a step touches lies
at fixed offsets in one buffer, `work`, which leaves the registers to the lanes.
"""

from typing import Any, NamedTuple

import numpy as np

from imgpack.images.jpeg import header as jpeg
from imgpack.images.jpeg.arithmetic import PLACES
from imgpack.images.jpeg.entropy import LARGEST_DC_CATEGORY, SIXTEEN_ZEROS
from imgpack.kernels.jit import S, U, inline, kernel, leaf
from imgpack.kernels.simd import load_big_endian, load_i8, load_i16, load_u8, store_i16

LANES = 4  # as many as fit in x86-64's registers
MOST_BLOCKS = 1536  # in a lane: a 4:2:0 row of 4,096 pixels
LANE = np.dtype(
    [
        ("position", np.int64),  # of the next bit
        ("cursor", np.int64),  # the next coefficient in zigzag order, counted across all lanes' blocks
        ("stop", np.int64),  # the cursor at which the run ends
        ("start", np.int64),  # the cursor at which this lane's blocks start
        ("row", np.int64),  # of the run's first MCU
        ("column", np.int64),
        ("predictors", np.int64, 3),  # each component's latest DC coefficient
    ],
    align=True,
)

# A table has an entry for each 10-bit prefix, then one for each longer code, padded to 16 bits. In the tables that
# encoders make, those codes start with five 1 bits.
_SHORT_BITS, _FIRST_LONG = 10, 0xF800
_TABLE_SHIFT = 14  # 16 kB holds those 1,024 and 2,048 entries
# An entry's 4 bytes: the bits of code and value (0: see the long codes); the zeros to skip; and what, added to those
# bits, replaces the code with a single 1 bit, so that they index _VALUES. For code 100 and value bits 011,
# adding (1 - 0b100) << 3 turns 100011 into 1011, and _VALUES[0b1011] is -4.
_LENGTH, _SKIPPED, _OFFSET = 0, 1, 2
_LONG_ENTRIES = 1 << _SHORT_BITS
_VALUE_COUNT = 2 << LARGEST_DC_CATEGORY

# The parts of `work`.
_VALUES = 0  # the int16 that a 1 bit followed by a value's bits stands for
_UNZIGZAG = _VALUES + 2 * _VALUE_COUNT  # how far each coefficient of a block is from its place
_TABLES = _UNZIGZAG + 64
_CHOICES = _TABLES + (8 << _TABLE_SHIFT)  # the table for each cursor, so that no branch tells DC from AC
COEFFICIENTS = _CHOICES + 64 * LANES * MOST_BLOCKS  # an int16 for each cursor; all zero between runs
BITS = COEFFICIENTS + 128 * LANES * MOST_BLOCKS  # the unstuffed scan
OVERRUN = 64 * 4 * MOST_BLOCKS  # a step reads under 4 bytes, so no data takes a lane further past its start


def new_work(size: int) -> np.ndarray:
    """A buffer with room for `size` bytes from BITS on."""
    work, numbers = np.zeros(BITS + size, np.uint8), np.arange(_VALUE_COUNT)
    top_bit = 1 << np.log2(np.maximum(numbers, 1)).astype(int)
    bits = numbers - top_bit
    values = np.where(bits >= top_bit // 2, bits, bits - top_bit + 1)  # the lower half are JPEG's negative numbers
    work[_VALUES:_UNZIGZAG] = values.astype(np.int16).view(np.uint8)
    work[_UNZIGZAG:_TABLES] = (PLACES - np.arange(64)).astype(np.int8).view(np.uint8)
    return work


@leaf
def set_up_tables(data: np.ndarray, header: jpeg.Header, blocks: int, work: np.ndarray, factors: np.ndarray) -> bool:
    """Fill in the Huffman tables, which of them each of `blocks` blocks takes, and the quantisation factors."""
    per_mcu, tables_done = jpeg.blocks_per_mcu(header), 0
    for block in range(per_mcu):
        component = jpeg.component_of(header, block)
        dc, ac = jpeg.huffman_numbers(data, header.scan, component)
        for table in (dc, ac):
            if not tables_done >> table & 1 and not _fill_table(data, header.huffman_tables[table], table, work):
                return False
            tables_done |= 1 << table
        for at in range(_CHOICES + 64 * block, _CHOICES + 64 * blocks, 64 * per_mcu):
            for k in range(64):
                work[U(at + k)] = ac
            work[at] = dc
        at = header.quant_tables[data[jpeg.described_at(header.frame, component) + jpeg.QUANT_NUMBER]]
        if data[at] >> 4:  # 16-bit factors
            return False
        for k in range(64):
            factors[component, PLACES[k]] = data[at + 1 + k]
    return True


@kernel
def _fill_table(data: np.ndarray, at: int, number: int, work: np.ndarray) -> bool:
    """Set up Huffman table `number` from its definition at data[at]. False if it does not suit."""
    start, is_ac = _TABLES + (number << _TABLE_SHIFT), number >= jpeg.FIRST_AC
    table = work[start : start + (1 << _TABLE_SHIFT)].view(np.uint32)
    code = filled = 0
    symbol = at + jpeg.SYMBOLS
    for length in range(1, 17):
        for _ in range(data[at + length]):
            zeros, size = S(data[symbol]) >> 4, S(data[symbol]) & 15
            if size > LARGEST_DC_CATEGORY or code >> length or (zeros and not is_ac):
                return False
            ends_block = is_ac and size == 0 and zeros != SIXTEEN_ZEROS
            offset = (1 - code) << size & 0xFFFF
            entry = offset << 8 * _OFFSET | (63 if ends_block else zeros) << 8 * _SKIPPED | (length + size)
            if length <= _SHORT_BITS:
                first, filled = filled, (code + 1) << (_SHORT_BITS - length)
                table[first:filled] = entry
            elif code << (16 - length) >= _FIRST_LONG:
                first = _LONG_ENTRIES + (code << (16 - length)) - _FIRST_LONG
                table[first : first + (1 << (16 - length))] = entry
            else:
                return False
            code += 1
            symbol += 1
        code <<= 1
    table[filled:_LONG_ENTRIES] = 0
    return True


class _Registers(NamedTuple):
    position: int
    cursor: int
    stop: int


@inline
def _step(work: np.ndarray, lane: _Registers) -> _Registers:
    """Decode one coefficient. "End of block" skips to the block's last, and stores a zero there."""
    word = load_big_endian(work, BITS + (lane.position >> 3)) << U(lane.position & 7)
    table = load_u8(work, _CHOICES + lane.cursor) << _TABLE_SHIFT
    entry = table + 4 * S(word >> U(64 - _SHORT_BITS))
    length = load_u8(work, _TABLES + entry + _LENGTH)
    if length == 0:  # rare, so the CPU predicts it
        entry = table + 4 * _LONG_ENTRIES + 4 * (S(word >> U(48)) & (0xFFFF - _FIRST_LONG))
        length = load_u8(work, _TABLES + entry + _LENGTH)
    last_of_block = lane.cursor | 63
    cursor = min(lane.cursor + load_u8(work, _TABLES + entry + _SKIPPED), last_of_block)
    code_and_value = S(word >> U(-length & 63))  # the top `length` bits
    value = (code_and_value + load_i16(work, _TABLES + entry + _OFFSET)) & (_VALUE_COUNT - 1)
    place = cursor + load_i8(work, _UNZIGZAG + (cursor & 63))
    store_i16(work, COEFFICIENTS + 2 * place, load_i16(work, _VALUES + 2 * value))
    return _Registers(lane.position + length, cursor + 1, lane.stop)


@inline
def _loaded(lane: Any) -> _Registers:
    return _Registers(lane.position, lane.cursor, lane.stop)


@leaf
def advance(work: np.ndarray, lanes: np.ndarray, busy: int) -> None:
    """Decode in four, two or one of the first `busy` lanes, until one reaches its stop. A third waits its turn."""
    a, b, c, d = _loaded(lanes[0]), _loaded(lanes[1]), _loaded(lanes[2]), _loaded(lanes[3])
    if busy == LANES:
        # One test for all: the sign bit survives only while every cursor is short of its stop.
        while (a.cursor - a.stop) & (b.cursor - b.stop) & (c.cursor - c.stop) & (d.cursor - d.stop) < 0:
            a = _step(work, a)
            b = _step(work, b)
            c = _step(work, c)
            d = _step(work, d)
    elif busy > 1:
        while (a.cursor - a.stop) & (b.cursor - b.stop) < 0:
            a = _step(work, a)
            b = _step(work, b)
    else:
        while a.cursor < a.stop:
            a = _step(work, a)
    for i, registers in enumerate((a, b, c, d)):
        lanes[i].position = registers.position
        lanes[i].cursor = registers.cursor
