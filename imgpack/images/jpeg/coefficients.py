"""Kernels between a JPEG's scans and its coefficients, which are kept as a row of 64 for each block, in zigzag order.

A progressive file sends them in several scans: a band of frequencies at a time, the high bits first and then one
more bit in each refining scan. An AC scan may end many blocks with one code.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from imgpack.images.jpeg.entropy import SIXTEEN_ZEROS, SLACK, next_byte, put, stuff, take, unstuff
from imgpack.kernels.arrays import Data, Holding, Integers
from imgpack.kernels.helpers import inline, leaf
from imgpack.kernels.jit import S, U, kernel
from imgpack.kernels.making import empty, zeros

_Blocks = Annotated[np.ndarray, Holding(np.int16, 2)]
_BySymbol = Annotated[np.ndarray, Holding(np.int64, 2)]  # a row for each table: DC and AC of luma, then of chroma
_FAILED = 1 << 60  # as a position


class Pass(NamedTuple):
    """What one scan holds."""

    blocks: Integers  # in its order
    components: Integers  # of each block of an MCU, numbered within the scan
    # Rows 2c and 2c + 1 are component c's DC and AC: for the next 16 bits, the symbol and in the low byte its length.
    tables: Annotated[np.ndarray, Holding(np.uint16, 2)]
    first: int  # coefficient
    last: int
    shift: int  # the bits of each that are still to come
    is_refining: bool
    restart_interval: int  # in blocks


@kernel
def read_scan(coded: Data, scan: Pass, coefficients: _Blocks) -> bool:
    """False if its codes are invalid or run out."""
    bits = zeros(np.uint8, (coded.size + SLACK,))
    predictors = zeros(np.int64, (4,))
    size, _, _ = unstuff(coded, 0, bits, coded.size, empty(np.int64, (0,)))
    position = ended = 0  # `ended` counts the blocks that have no more codes in this scan
    for at in range(len(scan.blocks)):
        if scan.restart_interval and at % scan.restart_interval == 0:
            position = next_byte(position)
            ended = 0
            predictors[0] = predictors[1] = predictors[2] = predictors[3] = 0
        block = coefficients[scan.blocks[at]]
        component = scan.components[at % len(scan.components)]
        if scan.first == 0 and scan.is_refining:
            block[0] |= take(bits, position, 1) << scan.shift
            position += 1
        elif scan.first == 0:
            position, size_in_bits = _symbol(bits, position, scan.tables[2 * component])
            if position >= _FAILED or size_in_bits > 15:
                return False
            predictors[component] += _value(bits, position, size_in_bits)
            block[0] = predictors[component] << scan.shift
            position += size_in_bits
        if scan.last > 0 and scan.is_refining:
            position, ended = _refine_band(bits, position, ended, scan, scan.tables[2 * component + 1], block)
        elif scan.last > 0:
            position, ended = _read_band(bits, position, ended, scan, scan.tables[2 * component + 1], block)
        if position > 8 * size:
            return False
    return True


@inline
def _symbol(bits: np.ndarray, position: int, table: np.ndarray) -> tuple[int, int]:
    entry = S(table[U(take(bits, position, 16))])
    return position + (entry & 0xFF) if entry else _FAILED, entry >> 8


@inline
def _value(bits: np.ndarray, position: int, size: int) -> int:
    value = take(bits, position, size)
    return value if value >= (1 << size) >> 1 else value - (1 << size) + 1


@leaf
def _read_band(bits: Any, position: int, ended: int, scan: Pass, table: Any, block: Any) -> tuple[int, int]:
    k = max(scan.first, 1)
    while k <= scan.last and not ended:
        position, symbol = _symbol(bits, position, table)
        zeros_before = symbol >> 4
        size = symbol & 15
        if position >= _FAILED or (size and k + zeros_before > scan.last):
            return _FAILED, 0
        if size:
            block[k + zeros_before] = _value(bits, position, size) << scan.shift
            position += size
        elif zeros_before != SIXTEEN_ZEROS:
            ended = (1 << zeros_before) + take(bits, position, zeros_before)
            position += zeros_before
        k += zeros_before + 1
    return position, max(ended - 1, 0)


@leaf
def _refine_band(bits: Any, position: int, ended: int, scan: Pass, table: Any, block: Any) -> tuple[int, int]:
    """A code places a new coefficient among those still zero. Each of the others that it passes gets one more bit."""
    k = scan.first
    bit = 1 << scan.shift
    while k <= scan.last:
        zeros_before = 64
        new = 0
        if not ended:
            position, symbol = _symbol(bits, position, table)
            if position >= _FAILED:
                return _FAILED, 0
            if symbol & 15:
                zeros_before = symbol >> 4
                new = bit if take(bits, position, 1) else -bit
                position += 1
            elif symbol >> 4 == SIXTEEN_ZEROS:
                zeros_before = SIXTEEN_ZEROS
            else:
                ended = (1 << (symbol >> 4)) + take(bits, position, symbol >> 4)
                position += symbol >> 4
        while k <= scan.last and (block[k] != 0 or zeros_before > 0):
            if block[k] == 0:
                zeros_before -= 1
            else:
                block[k] += take(bits, position, 1) * (bit if block[k] > 0 else -bit)
                position += 1
            k += 1
        if k <= scan.last:
            block[k] = new
        k += 1
    return position, max(ended - 1, 0)


@kernel
def write_scan(coefficients: _Blocks, components: Integers, codes: _BySymbol, counts: _BySymbol, size: int) -> Any:
    """All blocks as one baseline scan, of `size` bytes before stuffing. With a size of 0, it only counts the symbols.

    `codes` has each symbol's code, and its length in the low byte.
    """
    bits = zeros(np.uint8, (size + SLACK,))
    predictors = zeros(np.int64, (4,))
    position = 0
    for at in range(len(coefficients)):
        block = coefficients[at]
        component = components[at % len(components)]
        table = 2 * min(component, 1)
        position = _append(bits, position if size else 0, 0, block[0] - predictors[component], codes, counts, table)
        predictors[component] = block[0]
        zeros_before = 0
        for k in range(1, 64):
            if block[k] == 0:
                zeros_before += 1
                continue
            for _ in range(zeros_before >> 4):
                position = _append(bits, position, SIXTEEN_ZEROS, 0, codes, counts, table + 1)
            position = _append(bits, position, zeros_before & 15, block[k], codes, counts, table + 1)
            zeros_before = 0
        if zeros_before:
            position = _append(bits, position, 0, 0, codes, counts, table + 1)
    put(bits, position, (1 << (-position & 7)) - 1, -position & 7)  # a scan ends with 1 bits
    out = empty(np.uint8, (2 * size + SLACK,))
    return out[: stuff(bits, size, out, 0)]


@inline
def _append(bits: Any, position: int, zeros_before: int, value: int, codes: Any, counts: Any, table: int) -> int:
    size = 0
    while abs(value) >> size and size < 15:
        size += 1
    symbol = U(zeros_before << 4 | size)
    counts[table, symbol] += 1
    code = codes[table, symbol] >> 8
    length = codes[table, symbol] & 0xFF
    return put(bits, position, code << size | (value - (value < 0)) & ((1 << size) - 1), length + size)
