"""A JPEG's entropy-coded data as a plain string of bits: stuffing, Huffman tables and skipping blocks.

A block is one DC difference, then AC coefficients. Each is a Huffman code, for the zeros before it and for its size
in bits (a DC difference's size is its "category"), and then that many bits.
"""

import numpy as np

from imgpack.images.jpeg.header import SYMBOLS, Header, huffman_numbers
from imgpack.images.jpeg.segments import FIRST_RESTART
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import S, U
from imgpack.kernels.making import empty, zeros
from imgpack.kernels.simd import copy_until_ff, load_big_endian, store_big_endian

# Bytes that must follow any position a block is read from: more than 64 codes of 31 bits, and a word.
SLACK = 320

# A table: one entry per _FAST_BITS-bit prefix, then per code length its limit and base, then one entry per symbol.
_FAST_BITS = 10
_LIMITS = 1 << _FAST_BITS
_BASES = _LIMITS + 17
_BY_SYMBOL = _BASES + 17
_TABLE = _BY_SYMBOL + 256
# An entry: the bits to skip in its low byte; above that a DC size category, or the AC coefficients passed.
# As counts of coefficients passed, these two both end a block, and can be told apart afterwards.
_END_OF_BLOCK = 128
_INVALID = 1024
LARGEST_DC_CATEGORY = 11  # for 8-bit samples
SIXTEEN_ZEROS = 15  # with size 0; any other number of zeros with size 0 ends the block


@inline
def next_byte(position: int) -> int:
    return (position + 7) & ~7


@inline
def peek(bits: np.ndarray, position: int) -> np.uint64:
    """At least 57 bits from `position`, at the top of a word."""
    return load_big_endian(bits, position >> 3) << U(position & 7)


@inline
def take(bits: np.ndarray, position: int, count: int) -> int:
    return S(peek(bits, position) >> U(1) >> U(63 - count))


@inline
def put(bits: np.ndarray, position: int, value: int, count: int) -> int:
    """Append up to 56 bits; what follows them becomes zero."""
    used = position & 7
    kept = U(bits[U(position >> 3)] & (0xFF00 >> used)) << U(56)
    store_big_endian(bits, position >> 3, kept | (U(value) << U(1) << U(63 - count) >> U(used)))
    return position + count


@inline
def copy_bits(source: np.ndarray, start: int, end: int, target: np.ndarray, position: int) -> int:
    head = min(-position & 7, end - start)
    position = put(target, position, take(source, start, head), head)
    start += head
    at = start >> 3
    to = position >> 3
    shift = U(start & 7)
    for i in range(0, (end - start + 7) >> 3, 7):
        store_big_endian(target, to + i, load_big_endian(source, at + i) << shift)
    return position + end - start


@leaf
def unstuff(data: np.ndarray, at: int, bits: np.ndarray, wanted: int, restarts: np.ndarray) -> tuple:
    """Copy at least `wanted` bytes of a scan without stuffing and restart markers, noting where those were.

    Returns the bytes written, the restarts seen, and the marker that ended the scan (0 if none did).
    `bits` must hold as many bytes as `data`.
    """
    size = seen = 0
    while at < data.size and size < wanted:
        if at + 32 <= data.size:
            run = copy_until_ff(data, at, bits, size)
            if run == 32:  # a branch of its own, so that the next load need not wait for this one
                at = at + 32
                size = size + 32
                continue
            at = at + run
            size = size + run
        byte = bits[U(size)] = data[U(at)]
        if byte != 0xFF:
            at = at + 1
            size = size + 1
        elif at + 1 == data.size:
            break
        elif data[U(at + 1)] == 0:
            at = at + 2
            size = size + 1
        elif data[at + 1] == FIRST_RESTART + (seen & 7):
            if seen < restarts.size:
                restarts[seen] = size
            at = at + 2
            seen = seen + 1
        else:
            return size, seen, S(data[at + 1])
    return size, seen, 0


@helper
def unstuff_to(data: np.ndarray, header: Header, position: int, bits: np.ndarray) -> int:
    """Unstuff the scan up to a bit position, and return the bits that there are."""
    size, _, _ = unstuff(data, header.coded_data, bits, next_byte(position) >> 3, empty(np.int64, (0,)))
    return 8 * size


@leaf
def stuff(bits: np.ndarray, size: int, out: np.ndarray, to: int) -> int:
    """Append `size` bytes with a zero after each 0xFF. Touches up to 32 bytes past both ends."""
    at = 0
    while at < size:
        run = copy_until_ff(bits, at, out, to)
        if run == 32:
            at, to = at + 32, to + 32
        elif at + run < size:
            out[U(to + run + 1)] = 0
            at, to = at + run + 1, to + run + 2
        else:
            return to + size - at
    return to + size - at


@leaf
def _fill_table(data: np.ndarray, at: int, is_dc: bool, table: np.ndarray) -> bool:
    code = index = filled = 0
    for length in range(1, 17):
        count = S(data[at + length])
        table[_BASES + length] = index - code
        if code + count >= 1 << length:
            return False
        for _ in range(count):
            symbol = S(data[at + SYMBOLS + index])
            zeros = symbol >> 4
            size = symbol & 15
            if is_dc and symbol > LARGEST_DC_CATEGORY:
                return False
            passed = zeros + 1 if size or zeros == SIXTEEN_ZEROS else _END_OF_BLOCK
            entry = table[_BY_SYMBOL + index] = (size if is_dc else passed) << 8 | (length + size)
            if length <= _FAST_BITS:
                for _ in range(1 << (_FAST_BITS - length)):
                    table[U(filled)] = entry
                    filled += 1
            code = code + 1
            index = index + 1
        table[_LIMITS + length] = code
        code <<= 1
    # The cut may add every DC category as a 16-bit code.
    return not is_dc or (index <= 16 and (code >> 1) + LARGEST_DC_CATEGORY + 1 < 1 << 16)


@helper
def skipping_tables(data: np.ndarray, header: Header) -> tuple[bool, np.ndarray]:
    """Whether the scan's tables are sound, and the tables: rows 2c and 2c + 1 are component c's DC and AC."""
    tables = zeros(np.int32, (6, _TABLE))
    are_sound = True
    for component in range(header.components):
        dc, ac = huffman_numbers(data, header.scan, component)
        are_sound &= _fill_table(data, header.huffman_tables[dc], True, tables[2 * component])
        are_sound &= _fill_table(data, header.huffman_tables[ac], False, tables[2 * component + 1])
    return are_sound, tables


@inline
def _look_up(tables: np.ndarray, row: int, word: np.uint64) -> int:
    entry = S(tables[U(row), word >> U(64 - _FAST_BITS)])
    if entry == 0:
        entry = _INVALID << 8
        length = _FAST_BITS + 1
        while length <= 16:
            code = S(word >> U(64 - length))
            if code < tables[U(row), U(_LIMITS + length)]:
                entry = S(tables[U(row), U(_BY_SYMBOL + tables[U(row), U(_BASES + length)] + code)])
                break
            length += 1
    return entry


@inline
def read_dc(bits: np.ndarray, position: int, tables: np.ndarray, component: int) -> tuple[int, int]:
    """The position after a DC difference (-1 if its code is invalid), and the difference."""
    word = peek(bits, position)
    entry = _look_up(tables, 2 * component, word)
    length = entry & 0xFF
    size = entry >> 8 & 15
    value = S(word << U(length - size) >> U(1) >> U(63 - size))
    difference = value if value >= (1 << size) >> 1 else value - (1 << size) + 1
    return position + length if length else -1, difference


@inline
def skip_ac(bits: np.ndarray, position: int, tables: np.ndarray, component: int) -> int:
    """The position after a block's AC coefficients, or -1 if they are invalid."""
    coefficient = 1
    while coefficient < 64:
        word = peek(bits, position)
        entry = _look_up(tables, 2 * component + 1, word)
        position = position + (entry & 0xFF)
        coefficient = coefficient + (entry >> 8)
        if coefficient < 64:  # a word holds a second code after one of at most 31 bits
            entry = _look_up(tables, 2 * component + 1, word << U(entry & 63))
            position = position + (entry & 0xFF)
            coefficient = coefficient + (entry >> 8)
    return position if coefficient == 64 or _END_OF_BLOCK < coefficient < _INVALID else -1
