"""Builds and reads one image's seek record: where decoding can start inside its entropy-coded data.

A record is a string of big-endian bit fields. It opens with the spacing of its entries in MCUs (16 bits), then
for each of four fields its width (8 bits) and least value plus 1024 (16 bits). An entry is those four fields: a
bit position in the unstuffed scan and three DC predictors, as they stand after the MCU before it. There is one
entry per spacing in each MCU row, one for the scan's end, then one per restart marker.
"""

from typing import NamedTuple

import numpy as np

from imgpack.images.jpeg.entropy import SLACK, next_byte, put, read_dc, skip_ac, skipping_tables, take, unstuff
from imgpack.images.jpeg.header import SEQUENTIAL, Header, blocks_per_mcu, component_of, mcu_grid
from imgpack.images.jpeg.segments import IMAGE_END
from imgpack.kernels.arrays import Data
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import kernel
from imgpack.kernels.making import empty, zeros

_BUDGET = 0.057  # of the image's bytes, which keeps a pack within 6% of its source
LEAST_PIXELS = 96 * 96  # for a smaller image a record would not pay, so it is walked when it is loaded
PADDING = 8  # bytes that must follow a record, since bits are read a word at a time
# The columns of the decoder's states, and their number.
_POSITION = 0
_FIRST_DC = 1
_FIELDS = 4
_SPACING_BITS = 16
_WIDTH_BITS = 8
_LEAST_BITS = 16
_FORM_BITS = _WIDTH_BITS + _LEAST_BITS
_OPENING_BITS = _SPACING_BITS + _FIELDS * _FORM_BITS
_DC_LIMIT = 1024  # 8-bit samples give no larger coefficient
_WIDEST_FIELD = 40  # bits; more than any file's positions need, and few enough for `take`


class SeekRecord(NamedTuple):
    bits: np.ndarray
    spacing: int  # 0 if the record does not fit the image
    per_row: int  # entries
    entry_bits: int


class SeekEntry(NamedTuple):
    position: int
    predictors: tuple[int, int, int]


@inline
def _restart_count(header: Header) -> int:
    columns, rows = mcu_grid(header)
    return (columns * rows - 1) // header.restart_interval if header.restart_interval else 0


@leaf
def _entry_count(header: Header, spacing: int) -> int:
    columns, rows = mcu_grid(header)
    return rows * -(-columns // spacing) + 1 + _restart_count(header)


@inline
def _record_size(header: Header, spacing: int, entry_bits: int) -> int:
    return (_OPENING_BITS + _entry_count(header, spacing) * entry_bits + 7) // 8


@leaf
def _walk_bits(
    bits: np.ndarray, size: int, header: Header, tables: np.ndarray, restarts: np.ndarray, states: np.ndarray
) -> bool:
    position = 0
    interval = header.restart_interval
    next_restart = interval if interval else len(states)
    for mcu in range(len(states) - 1):
        state = states[mcu + 1]
        is_restart = mcu == next_restart
        for field in range(_FIRST_DC, _FIELDS):
            state[field] = 0 if is_restart else states[mcu, field]
        if is_restart:
            position = next_byte(position)
            next_restart += interval
            if position != 8 * restarts[mcu // interval - 1]:
                return False
        for block in range(blocks_per_mcu(header)):
            component = component_of(header, block)
            position, difference = read_dc(bits, position, tables, component)
            state[_FIRST_DC + component] += difference
            if position < 0 or not -_DC_LIMIT <= state[_FIRST_DC + component] < _DC_LIMIT:
                return False
            position = skip_ac(bits, position, tables, component)
            if not 0 <= position <= 8 * size:
                return False
        state[_POSITION] = position
    return next_byte(position) == 8 * size


@helper
def _walk(data: np.ndarray, header: Header) -> np.ndarray:
    """The decoder's state before each MCU and after the last; no rows unless the scan is flawless."""
    flawed = empty(np.int64, (0, _FIELDS))
    columns, rows = mcu_grid(header)
    are_sound, tables = skipping_tables(data, header)
    if not are_sound or columns * rows > 4 * data.size:  # an MCU takes at least two bits
        return flawed
    bits = zeros(np.uint8, (data.size + SLACK,))
    restarts = empty(np.int64, (_restart_count(header),))
    size, restarts_seen, marker = unstuff(data, header.coded_data, bits, data.size, restarts)
    if marker != IMAGE_END or restarts_seen != restarts.size:
        return flawed
    states = zeros(np.int64, (columns * rows + 1, _FIELDS))
    return states if _walk_bits(bits, size, header, tables, restarts, states) else flawed


@helper
def walk_and_index(data: np.ndarray, header: Header, for_index: bool) -> tuple[bool, np.ndarray]:
    """Whether a walk proved the scan whole, and the seek record.

    One `for_index` has the finest spacing that fits the budget, or is empty. Otherwise it has each row's start.
    """
    none = empty(np.uint8, (0,))
    if header.kind != SEQUENTIAL:
        return False, none
    states = _walk(data, header)
    if len(states) == 0 or (for_index and header.width * header.height < LEAST_PIXELS):
        return len(states) > 0, none

    leasts = zeros(np.int64, (_FIELDS,))
    widths = zeros(np.int64, (_FIELDS,))
    entry_bits = 0
    for field in range(_FIELDS):
        least = most = 0
        for mcu in range(len(states)):
            least = min(least, states[mcu, field])
            most = max(most, states[mcu, field])
        leasts[field] = least
        while (most - least) >> widths[field]:
            widths[field] += 1
        entry_bits += widths[field]
    columns, rows = mcu_grid(header)
    spacing = 1 if for_index else columns
    while for_index and _record_size(header, spacing, entry_bits) > _BUDGET * data.size:
        if spacing >= columns:
            return True, none
        spacing += 1

    record = zeros(np.uint8, (_record_size(header, spacing, entry_bits) + PADDING,))
    position = put(record, 0, spacing, _SPACING_BITS)
    for field in range(_FIELDS):
        position = put(record, position, widths[field] << _LEAST_BITS | (leasts[field] + _DC_LIMIT), _FORM_BITS)
    per_row = -(-columns // spacing)
    for entry in range(_entry_count(header, spacing)):
        row, place = divmod(entry, per_row)
        restart = entry - rows * per_row  # above 0 for a restart marker's entry
        mcu = restart * header.restart_interval if restart > 0 else row * columns + place * spacing
        for field in range(_FIELDS):
            position = put(record, position, states[mcu, field] - leasts[field], widths[field])
    return True, record[:-PADDING]


@kernel
def seek_record(data: Data, header: Header) -> tuple[bool, np.ndarray]:
    """`walk_and_index` as a kernel, which Python calls to make a record for an index."""
    return walk_and_index(data, header, True)


@helper
def load_record(record: np.ndarray, header: Header, room: np.ndarray) -> SeekRecord:
    """Copy a record to `room`, where it has its padding, and check that it could be this image's."""
    unfit = SeekRecord(room, 0, 0, 0)
    if header.kind != SEQUENTIAL or not _OPENING_BITS // 8 <= record.size <= room.size - PADDING:
        return unfit
    for i in range(record.size):
        room[i] = record[i]
    spacing = take(room, 0, _SPACING_BITS)
    entry_bits = 0
    for field in range(_FIELDS):
        width = take(room, _SPACING_BITS + field * _FORM_BITS, _WIDTH_BITS)
        if width > _WIDEST_FIELD:
            return unfit
        entry_bits += width
    if spacing == 0 or _record_size(header, spacing, entry_bits) != record.size:
        return unfit
    columns, _ = mcu_grid(header)
    return SeekRecord(room, spacing, -(-columns // spacing), entry_bits)


@leaf
def _read_field(bits: np.ndarray, position: int, field: int) -> tuple[int, int]:
    form = _SPACING_BITS + field * _FORM_BITS
    width = take(bits, form, _WIDTH_BITS)
    least = take(bits, form + _WIDTH_BITS, _LEAST_BITS) - _DC_LIMIT
    return position + width, least + take(bits, position, width)


@leaf
def read_entry(record: SeekRecord, row: int, place: int) -> SeekEntry:
    """An MCU row's entry at that place. Place 0 of the row after the last is the scan's end."""
    at = _OPENING_BITS + (row * record.per_row + place) * record.entry_bits
    at, position = _read_field(record.bits, at, _POSITION)
    at, luma = _read_field(record.bits, at, _FIRST_DC)
    at, blue = _read_field(record.bits, at, _FIRST_DC + 1)
    at, red = _read_field(record.bits, at, _FIRST_DC + 2)
    return SeekEntry(position, (luma, blue, red))


@inline
def read_restart(record: SeekRecord, rows: int, number: int) -> SeekEntry:
    """The entry at a restart marker. Those count from 1, and follow the scan's end."""
    return read_entry(record, rows, number)
