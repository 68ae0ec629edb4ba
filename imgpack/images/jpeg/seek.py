"""Builds and reads one image's seek record: where decoding can start inside its entropy-coded data.

A record is a string of big-endian bit fields. It opens with the spacing of its entries in MCUs (16 bits), then
for each of four fields its width (8 bits) and least value plus 1024 (16 bits). An entry is those four fields: a
bit position in the unstuffed scan and three DC predictors, as they stand after the MCU before it. There is one
entry per spacing in each MCU row, one for the scan's end, then one per restart marker.
"""

import numpy as np

from imgpack.images.jpeg.entropy import SLACK, huffman_tables, put, read_dc, skip_ac, take, unstuff
from imgpack.images.jpeg.header import (
    ACROSS,
    COMPONENTS,
    DATA,
    DOWN,
    HEIGHT,
    KIND,
    RESTART,
    SEQUENTIAL,
    WIDTH,
    mcu_grid,
)
from imgpack.kernels.jit import S, inline, kernel, leaf

BUDGET = 0.057  # of the image's bytes; the spacing is the finest that fits
LEAST_PIXELS = 96 * 96  # a smaller image is walked when it is loaded
OPENING_BITS = 16 + 4 * 24
_DC_LIMIT = 1024


@inline
def restart_count(header: np.ndarray) -> int:
    columns, rows = mcu_grid(header)
    return (columns * rows - 1) // header[RESTART] if header[RESTART] else 0


@inline
def entry_count(header: np.ndarray, spacing: int) -> int:
    columns, rows = mcu_grid(header)
    return rows * -(-columns // spacing) + 1 + restart_count(header)


@leaf
def _walk_bits(
    bits: np.ndarray, size: int, header: np.ndarray, tables: np.ndarray, restarts: np.ndarray, states: np.ndarray
) -> bool:
    luma_blocks, interval = header[ACROSS] * header[DOWN], header[RESTART]
    position, next_restart = 0, interval if interval else -1
    for mcu in range(len(states) - 1):
        restarting = mcu == next_restart
        for component in range(3):
            states[mcu + 1, 1 + component] = 0 if restarting else states[mcu, 1 + component]
        if restarting:
            position, next_restart = (position + 7) & ~7, next_restart + interval
            if position != 8 * restarts[mcu // interval - 1]:
                return False
        for block in range(luma_blocks + header[COMPONENTS] - 1):
            component = max(0, block - luma_blocks + 1)
            position, difference = read_dc(bits, position, tables, component)
            states[mcu + 1, 1 + component] += difference
            if position < 0 or not -_DC_LIMIT <= states[mcu + 1, 1 + component] < _DC_LIMIT:
                return False
            position = skip_ac(bits, position, tables, component)
            if not 0 <= position <= 8 * size:
                return False
        states[mcu + 1, 0] = position
    return (position + 7) >> 3 == size


@kernel
def _walk(data: np.ndarray, header: np.ndarray) -> np.ndarray:
    """The decoder's state before each MCU and after the last; no rows unless the scan is flawless."""
    (columns, rows), flawed = mcu_grid(header), np.empty((0, 4), np.int64)
    sound, tables = huffman_tables(data, header)
    if not sound or columns * rows > 4 * data.size:
        return flawed
    bits, restarts = np.zeros(data.size + SLACK, np.uint8), np.empty(restart_count(header), np.int64)
    size, seen, marker = unstuff(data, header[DATA], bits, data.size, restarts)
    if marker != 0xD9 or seen != restarts.size:
        return flawed
    states = np.zeros((columns * rows + 1, 4), np.int64)
    return states if _walk_bits(bits, size, header, tables, restarts, states) else flawed


@kernel
def walk_and_index(data: np.ndarray, header: np.ndarray, to_keep: bool) -> tuple:
    """Whether a walk proved the scan whole, and the seek record.

    One that is `to_keep` is empty if it would not pay. Otherwise it has just the start of each row.
    """
    none = np.empty(0, np.uint8)
    if header[KIND] != SEQUENTIAL:
        return False, none
    states = _walk(data, header)
    if len(states) == 0 or (to_keep and header[WIDTH] * header[HEIGHT] < LEAST_PIXELS):
        return len(states) > 0, none
    leasts, widths = np.empty(4, np.int64), np.zeros(4, np.int64)
    for field in range(4):
        least = most = 0
        for mcu in range(len(states)):
            least, most = min(least, states[mcu, field]), max(most, states[mcu, field])
        leasts[field] = least
        while (most - least) >> widths[field]:
            widths[field] += 1
    columns, rows = mcu_grid(header)
    spacing = 1 if to_keep else columns
    while True:
        size = (OPENING_BITS + entry_count(header, spacing) * (widths[0] + widths[1] + widths[2] + widths[3]) + 7) // 8
        if size <= BUDGET * data.size or not to_keep:
            break
        if spacing >= columns:
            return True, none
        spacing += 1
    record = np.zeros(size + 8, np.uint8)
    position = put(record, 0, spacing, 16)
    for field in range(4):
        position = put(record, position, widths[field] << 16 | (leasts[field] + _DC_LIMIT), 24)
    per_row = -(-columns // spacing)
    for entry in range(entry_count(header, spacing)):
        past = entry - rows * per_row
        mcu = past * header[RESTART] if past > 0 else entry // per_row * columns + entry % per_row * spacing
        for field in range(4):
            position = put(record, position, states[mcu, field] - leasts[field], widths[field])
    return True, record[:size]


@kernel
def load_record(record: np.ndarray, header: np.ndarray, padded: np.ndarray) -> tuple:
    """Copy a record to where it has 8 spare bytes. Returns its spacing (0 if it is not for this header) and the
    bits of an entry."""
    if header[KIND] != SEQUENTIAL or not OPENING_BITS <= 8 * record.size <= 8 * (padded.size - 8):
        return 0, 0
    for i in range(record.size):
        padded[i] = record[i]
    spacing, entry_bits = take(padded, 0, 16), 0
    for field in range(4):
        entry_bits += S(padded[2 + 3 * field])
        if padded[2 + 3 * field] > 40:
            return 0, 0
    if spacing == 0 or (OPENING_BITS + entry_count(header, spacing) * entry_bits + 7) // 8 != record.size:
        return 0, 0
    return spacing, entry_bits


@inline
def read_entry(record: np.ndarray, entry: int, entry_bits: int, state: np.ndarray) -> None:
    """Fill `state` from a record that is followed by 8 spare bytes."""
    position = OPENING_BITS + entry * entry_bits
    for field in range(4):
        width = S(record[2 + 3 * field])
        state[field] = take(record, position, width) + take(record, 24 + 24 * field, 16) - _DC_LIMIT
        position += width
