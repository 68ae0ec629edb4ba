"""Decodes a box of a JPEG straight from its seek record, to the very pixels that libjpeg-turbo gives.

docs/architecture.md walks through it. It takes grey, 4:4:4, 4:2:2 and 4:2:0 YCbCr.
"""

from typing import Any

import numpy as np

from imgpack.images.jpeg.arithmetic import inverse_dct_2, inverse_dct_4, inverse_dct_8
from imgpack.images.jpeg.entropy import next_byte, unstuff_to
from imgpack.images.jpeg.header import Header, blocks_per_mcu, component_of, is_ycc, mcu_grid, parse_header
from imgpack.images.jpeg.lanes import (
    BITS,
    COEFFICIENTS,
    IDLE,
    LANE,
    LANE_BYTES,
    LANES,
    OVERRUN,
    RUN_BLOCKS,
    advance,
    set_up_tables,
)
from imgpack.images.jpeg.planes import ROW_MARGIN, Area, area_around, to_rgb
from imgpack.images.jpeg.seek import PADDING, SeekRecord, load_record, read_entry
from imgpack.images.regions import Box
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import U
from imgpack.kernels.making import empty
from imgpack.kernels.simd import fill_64_words, load_i16

SPARE = 48  # bytes that the output needs after its pixels, which are written 16 at a time


def room_needed(data_size: int, width: int, height: int) -> int:
    """Enough work space for `decode_box`: the scan, the record, and planes that reach to whole MCUs on each side.

    The width and height are those of the pixels that come out.
    """
    return data_size + data_size // 8 + OVERRUN + 3 * (width + 2 * ROW_MARGIN) * (height + ROW_MARGIN + 1)


@helper
def decode_box(data: np.ndarray, record: np.ndarray, box: Box, work: np.ndarray, out: np.ndarray) -> bool:
    """Write the RGB rows of `box` to `out`. False if this way does not take the image. See `lanes.new_work`."""
    header = parse_header(data)
    seek_start = BITS + data.size + OVERRUN
    planes_start = seek_start + record.size + PADDING
    seek = load_record(record, header, work[seek_start:planes_start])
    planes = work[planes_start:]
    if seek.spacing == 0 or not _is_taken(data, header, box):
        return False
    if out.size < 3 * -((box.left - box.right) // box.scale) * -((box.top - box.bottom) // box.scale) + SPARE:
        return False
    area = area_around(box, header)
    if planes.size < 3 * area.plane_size + 2 * area.pitch:
        return False
    factors = empty(np.int16, (3, 64))  # each component's, which undo its quantisation
    if not set_up_tables(data, header, min(mcu_grid(header)[0] * blocks_per_mcu(header), RUN_BLOCKS), work, factors):
        return False
    available = unstuff_to(data, header, read_entry(seek, area.bottom, 0).position, work[BITS:])
    if not _decode_rows(work, empty(LANE, (LANES,)), header, seek, area, available, factors, planes):
        return False
    to_rgb(planes, header, area, box, empty(np.uint16, (area.pitch,)), out)
    return True


@leaf
def _is_taken(data: np.ndarray, header: Header, box: Box) -> bool:
    if not (0 <= box.left < box.right <= header.width and 0 <= box.top < box.bottom <= header.height):
        return False
    if header.components == 1:
        return True
    # libjpeg upsamples another way where a row has under three chroma samples, or a block just one.
    is_plainly_upsampled = header.width <= 4 * box.scale or (box.scale == 8 and header.across > header.down)
    return header.down <= header.across <= 2 and not is_plainly_upsampled and is_ycc(data, header)


@leaf
def _decode_rows(
    work: np.ndarray,
    lanes: Any,
    header: Header,
    seek: SeekRecord,
    area: Area,
    available: int,
    factors: Any,
    planes: Any,
) -> bool:
    """Deal the area's rows out to the lanes. False if one left the `available` bits."""
    for i in range(LANES):
        lanes[i].position = lanes[i].remaining = lanes[i].count = 0
        lanes[i].column = area.right  # as if it had just finished a row
    busy = LANES
    next_row = area.top
    is_sound = True
    while busy:
        for i in range(LANES):
            lane = lanes[i]
            if lane.remaining > 0:
                continue
            _finish_run(work, COEFFICIENTS + i * LANE_BYTES, lane, header, area, factors, planes)
            is_sound &= lane.position <= available
            if lane.column == area.right and next_row < area.bottom:
                _start_row(lane, seek, next_row, area.left)
                is_sound &= 0 <= lane.position <= available
                next_row += 1
            if lane.column < area.right and is_sound:
                _start_run(lane, header, area)
            else:
                lane.position = 0
                lane.remaining = IDLE
                busy -= 1
        if busy:
            advance(work, lanes)
    return is_sound


@leaf
def _start_row(lane: Any, seek: SeekRecord, row: int, column: int) -> None:
    """Starts the lane at the row's last seek entry that is not past that column."""
    entry = read_entry(seek, row, column // seek.spacing)
    lane.position = entry.position
    lane.row = row
    lane.column = column - column % seek.spacing
    for component in range(3):
        lane.predictors[component] = entry.predictors[component]


@leaf
def _start_run(lane: Any, header: Header, area: Area) -> None:
    """A run is as much of the lane's row as fits, up to the end of its restart interval."""
    count = min(area.right - lane.column, RUN_BLOCKS // blocks_per_mcu(header))
    interval = header.restart_interval
    if interval:
        columns, _ = mcu_grid(header)
        since_restart = (lane.row * columns + lane.column) % interval
        count = min(count, interval - since_restart)
        if since_restart == 0:
            lane.position = next_byte(lane.position)
            lane.predictors[0] = lane.predictors[1] = lane.predictors[2] = 0
    lane.count = count
    lane.remaining = 64 * blocks_per_mcu(header) * count


@leaf
def _finish_run(
    work: np.ndarray, blocks: int, lane: Any, header: Header, area: Area, factors: Any, planes: Any
) -> None:
    """Turn a lane's blocks into samples, where they fall in `area`, and clear them."""
    at = blocks + 128 * blocks_per_mcu(header) * lane.count
    row = lane.row - area.top
    first = lane.column - area.left
    for column in range(first, first + lane.count):
        for block in range(blocks_per_mcu(header)):
            at -= 128
            component = component_of(header, block)
            predictor = lane.predictors[U(component)]
            lane.predictors[U(component)] = predictor + load_i16(work, at)
            if column >= 0:  # those before were decoded only to get here
                # An MCU has one block of each colour, and up to 2 x 2 of luma.
                x = column if component else column * header.across + (block & 1)
                y = row if component else row * header.down + (block >> 1)
                side = area.chroma_side if component else area.luma_side
                to = component * area.plane_size + side * (y * area.pitch + x)
                _inverse_dct(side, work, at, predictor, factors[U(component)], planes, to, area.pitch)
            fill_64_words(work, at, 0)
    lane.column += lane.count


@inline
def _inverse_dct(side: int, work: Any, at: int, dc: int, factors: Any, out: Any, to: int, pitch: int) -> None:
    if side == 8:
        inverse_dct_8(work, at, dc, factors, out, to, pitch)
    elif side == 4:
        inverse_dct_4(work, at, dc, factors, out, to, pitch)
    elif side == 2:
        inverse_dct_2(work, at, dc, factors, out, to, pitch)
    else:
        out[U(to)] = min(max(((dc + load_i16(work, at)) * factors[0] + 4 >> 3) + 128, 0), 255)
