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
from imgpack.kernels.helpers import inline, leaf
from imgpack.kernels.jit import S, U
from imgpack.kernels.simd import (
    fill_32_bytes,
    fill_32_words,
    fill_64_words,
    load_big_endian,
    load_i8,
    load_i16,
    load_u8,
    load_u16,
    rarely,
    store_i16,
)

LANES = 4
RUN_BLOCKS = 48  # at most, so that the lanes' coefficients stay in the CPU's first cache
LANE = np.dtype(
    [
        ("position", np.int64),  # of the next bit
        ("remaining", np.int64),  # coefficients up to the run's end; so every run ends at 0, or just past it
        ("count", np.int64),  # of MCUs in the run
        ("row", np.int64),  # of the run's first MCU
        ("column", np.int64),
        ("predictors", np.int64, 3),  # each component's latest DC coefficient
    ],
    align=True,
)
IDLE = 64 * RUN_BLOCKS + 1  # what remains for ever in a lane that has no more rows
_OVERSHOOT = 32  # how far below 0 `remaining` may get in damaged data
_STATES = _OVERSHOOT + IDLE + 1

# A table has an entry for each 10-bit prefix, then one for each longer code, padded to 16 bits. In the tables that
# encoders make, those codes start with five 1 bits.
_SHORT_BITS = 10
_FIRST_LONG = 0xF800
_LONG_ENTRIES = 1 << _SHORT_BITS
_TABLE = _LONG_ENTRIES + 0x10000 - _FIRST_LONG + 256  # padded, so that tables use different sets of the cache
# These two tables come after the JPEG's own eight, and read no bits.
_ENDED_TABLE = 8
_IDLE_TABLE = 9
_ENTRIES = 10 * _TABLE
_VALUE_COUNT = 2 << LARGEST_DC_CATEGORY

# The parts of `work`. First, for each entry of each table:
_LENGTHS = 0  # the bits of code and value; 0 sends a prefix on to the long codes
_PASSED = _LENGTHS + _ENTRIES  # coefficients: the zeros, and the value
_ROUNDINGS = _PASSED + _ENTRIES  # a mask that, at "end of block", rounds `remaining` down to whole blocks
# What, added to the bits, replaces the code with a single 1 bit, so that they index _VALUES. For code 100 and value
# bits 011, adding (1 - 0b100) << 3 turns 100011 into 1011, and _VALUES[0b1011] is -4.
_OFFSETS = _ROUNDINGS + _ENTRIES
_VALUES = _OFFSETS + 2 * _ENTRIES
# For each number remaining: the table that comes next, so that no branch tells DC from AC; and where the value goes.
_CHOICES = _VALUES + 2 * _VALUE_COUNT + 2 * _OVERSHOOT
_PLACES = _CHOICES + 2 * _STATES
_DEFINITIONS = _PLACES + 2 * _STATES  # the Huffman definitions that the tables were last set up from
_DEFINITION = jpeg.SYMBOLS + 256  # the size of one definition
# Each lane's blocks, the run's last one first, then one for what is read past its end. All zero between runs.
COEFFICIENTS = (_DEFINITIONS + 8 * _DEFINITION + 63) // 64 * 64
LANE_BYTES = 128 * (RUN_BLOCKS + 1)
BITS = COEFFICIENTS + LANES * LANE_BYTES  # the unstuffed scan
OVERRUN = 4 * 64 * RUN_BLOCKS + 16  # a step reads under 4 bytes, so no data takes a run further past its start


def new_work(size: int) -> np.ndarray:
    """A buffer with room for `size` bytes from BITS on."""
    memory = np.zeros(BITS + size + 63, np.uint8)
    work = memory[-memory.ctypes.data % 64 :][: BITS + size]  # so that no block straddles lines of the cache
    work[_PASSED : _PASSED + _IDLE_TABLE * _TABLE] = 1
    work[_ROUNDINGS:_OFFSETS] = 0xFF
    numbers = np.arange(_VALUE_COUNT)
    top_bit = 1 << np.log2(np.maximum(numbers, 1)).astype(int)
    bits = numbers - top_bit
    values = np.where(bits >= top_bit // 2, bits, bits - top_bit + 1)  # the lower half are JPEG's negative numbers
    remaining = np.arange(-_OVERSHOOT, IDLE + 1)
    places = 128 * (remaining // 64) + 2 * PLACES[63 - remaining % 64]
    places[(remaining < 0) | (remaining >= 64 * RUN_BLOCKS)] = 128 * RUN_BLOCKS
    choices = _TABLE * np.where(remaining == IDLE, _IDLE_TABLE, _ENDED_TABLE)
    for at, words in ((_VALUES, values), (_CHOICES - 2 * _OVERSHOOT, choices), (_PLACES - 2 * _OVERSHOOT, places)):
        work[at : at + 2 * len(words)] = words.astype(np.uint16).view(np.uint8)
    return work


@leaf
def set_up_tables(data: np.ndarray, header: jpeg.Header, blocks: int, work: np.ndarray, factors: np.ndarray) -> bool:
    """Fill in the Huffman tables, which of them each of a run's `blocks` takes, and the quantisation factors."""
    per_mcu = jpeg.blocks_per_mcu(header)
    tables_done = 0
    for block in range(per_mcu):
        component = jpeg.component_of(header, block)
        dc, ac = jpeg.huffman_numbers(data, header.scan, component)
        for table in (dc, ac):
            if not tables_done >> table & 1 and not _set_up_table(data, header.huffman_tables[table], table, work):
                return False
            tables_done |= 1 << table
        for start in range(64 * (per_mcu - block), 64 * blocks + 1, 64 * per_mcu):
            fill_64_words(work, _CHOICES + 2 * (start - 63), _TABLE * ac)
            store_i16(work, _CHOICES + 2 * start, _TABLE * dc)
        at = header.quant_tables[data[jpeg.described_at(header.frame, component) + jpeg.QUANT_NUMBER]]
        if data[at] >> 4:  # 16-bit factors
            return False
        for k in range(64):
            factors[component, PLACES[k]] = data[at + 1 + k]
    return True


@leaf
def _set_up_table(data: np.ndarray, at: int, number: int, work: np.ndarray) -> bool:
    """Huffman table `number`, from its definition at data[at], which is often the image before's. False if unfit."""
    held = _DEFINITIONS + number * _DEFINITION
    size = jpeg.SYMBOLS
    differences = 0
    for length in range(1, 17):
        size += data[at + length]
    for i in range(size):
        differences |= data[U(at + i)] ^ work[U(held + i)]
        work[U(held + i)] = data[U(at + i)]
    if differences and not _fill_table(data, at, number, work):
        work[held] = 0xFF  # with which no definition starts
        return False
    return True


@leaf
def _fill_table(data: np.ndarray, at: int, number: int, work: np.ndarray) -> bool:
    table = _TABLE * number
    is_ac = number >= jpeg.FIRST_AC
    code = filled = 0
    symbol = at + jpeg.SYMBOLS
    for length in range(1, 17):
        for _ in range(data[at + length]):
            zeros = S(data[symbol]) >> 4
            size = S(data[symbol]) & 15
            if size > LARGEST_DC_CATEGORY or code >> length or (zeros and not is_ac):
                return False
            if length <= _SHORT_BITS:
                first = filled
                count = 1 << (_SHORT_BITS - length)
                filled += count
            elif code << (16 - length) >= _FIRST_LONG:
                first = _LONG_ENTRIES + (code << (16 - length)) - _FIRST_LONG
                count = 1 << (16 - length)
            else:
                return False
            ends_block = is_ac and size == 0 and zeros != SIXTEEN_ZEROS
            for entry in range(table + first, table + first + count, 32):  # the next codes overwrite any too many
                fill_32_bytes(work, _LENGTHS + entry, length + size)
                fill_32_bytes(work, _PASSED + entry, 1 if ends_block else zeros + 1)
                fill_32_bytes(work, _ROUNDINGS + entry, -64 if ends_block else -1)
                fill_32_words(work, _OFFSETS + 2 * entry, (1 - code) << size)
            code += 1
            symbol += 1
        code <<= 1
    for entry in range(table + filled, table + _LONG_ENTRIES):
        work[U(_LENGTHS + entry)] = 0
    return True


class _Registers(NamedTuple):
    position: int
    remaining: int
    word: np.uint64  # the bits from `position` on
    place: int  # of the latest value, in the lane's blocks
    value: int


@inline
def _filled(work: np.ndarray, position: int, remaining: int) -> _Registers:
    """With enough bits for two steps, since each takes at most 27."""
    return _Registers(position, remaining, load_big_endian(work, BITS + (position >> 3)) << U(position & 7), 0, 0)


@inline
def _step(work: np.ndarray, lane: _Registers) -> _Registers:
    """Decode one coefficient. "End of block" skips to the block's last, and gives a zero for it."""
    table = load_u16(work, _CHOICES + 2 * lane.remaining)
    word = lane.word
    entry = table + S(word >> U(64 - _SHORT_BITS))
    length = load_u8(work, _LENGTHS + entry)
    if rarely(length == 0):
        entry = table + _LONG_ENTRIES + (S(word >> U(48)) & (0xFFFF - _FIRST_LONG))
        length = load_u8(work, _LENGTHS + entry)
    remaining = (lane.remaining - load_u8(work, _PASSED + entry)) & load_i8(work, _ROUNDINGS + entry)
    code_and_value = S(word >> U(-length & 63))  # the top `length` bits
    marked = (code_and_value + load_i16(work, _OFFSETS + 2 * entry)) & (_VALUE_COUNT - 1)
    place = load_u16(work, _PLACES + 2 * remaining)
    value = load_i16(work, _VALUES + 2 * marked)
    return _Registers(lane.position + length, remaining, word << U(length), place, value)


@inline
def _step_all(work: np.ndarray, a: _Registers, b: _Registers, c: _Registers, d: _Registers) -> tuple:
    """The stores come last, so that no lane's look-ups wait to learn where another's value goes."""
    a = _step(work, a)
    b = _step(work, b)
    c = _step(work, c)
    d = _step(work, d)
    store_i16(work, COEFFICIENTS + a.place, a.value)
    store_i16(work, COEFFICIENTS + LANE_BYTES + b.place, b.value)
    store_i16(work, COEFFICIENTS + 2 * LANE_BYTES + c.place, c.value)
    store_i16(work, COEFFICIENTS + 3 * LANE_BYTES + d.place, d.value)
    return a, b, c, d


@leaf
def advance(work: np.ndarray, lanes: Any) -> None:
    """Decode in all lanes until one ends its run. Not all may be idle."""
    a = _filled(work, lanes[0].position, lanes[0].remaining)
    b = _filled(work, lanes[1].position, lanes[1].remaining)
    c = _filled(work, lanes[2].position, lanes[2].remaining)
    d = _filled(work, lanes[3].position, lanes[3].remaining)
    while a.remaining > 0 and b.remaining > 0 and c.remaining > 0 and d.remaining > 0:
        a = _filled(work, a.position, a.remaining)
        b = _filled(work, b.position, b.remaining)
        c = _filled(work, c.position, c.remaining)
        d = _filled(work, d.position, d.remaining)
        a, b, c, d = _step_all(work, a, b, c, d)
        a, b, c, d = _step_all(work, a, b, c, d)
    lanes[0].position = a.position
    lanes[0].remaining = a.remaining
    lanes[1].position = b.position
    lanes[1].remaining = b.remaining
    lanes[2].position = c.position
    lanes[2].remaining = c.remaining
    lanes[3].position = d.position
    lanes[3].remaining = d.remaining
