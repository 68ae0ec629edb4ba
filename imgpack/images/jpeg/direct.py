"""Decodes a box of a JPEG straight from its seek record, to the very pixels that libjpeg-turbo gives.

docs/architecture.md walks through it. It takes full-size grey, 4:4:4, 4:2:2 and 4:2:0 YCbCr.
"""

from typing import Any, NamedTuple

import numpy as np

from imgpack.images.jpeg.arithmetic import convert_16, inverse_dct
from imgpack.images.jpeg.entropy import next_byte, unstuff_to
from imgpack.images.jpeg.header import Header, blocks_per_mcu, component_of, is_ycc, mcu_grid, parse_header
from imgpack.images.jpeg.lanes import BITS, COEFFICIENTS, LANE, LANES, MOST_BLOCKS, OVERRUN, advance, set_up_tables
from imgpack.images.jpeg.seek import PADDING, SeekRecord, load_record, read_entry
from imgpack.kernels.jit import U, kernel, leaf
from imgpack.kernels.simd import load_i16

SPARE = 48  # bytes that the output needs after its pixels, which are written 16 at a time
_ROW_MARGIN = 40  # bytes after each row of a plane, for reads 16 at a time and upsampling's extra samples


class _Area(NamedTuple):
    """The MCUs that the box needs, and the three planes (Y, Cb, Cr) that their samples go to."""

    left: int
    top: int
    right: int
    bottom: int
    pitch: int  # bytes from one row of a plane to the next
    plane_size: int


def room_needed(data_size: int, width: int, height: int) -> int:
    """Enough work space for `decode_box`: the scan, the record, and planes that reach to whole MCUs on each side."""
    return data_size + data_size // 8 + OVERRUN + 3 * (width + 2 * _ROW_MARGIN) * (height + _ROW_MARGIN + 1)


@kernel
def decode_box(data: np.ndarray, record: np.ndarray, box: Any, work: np.ndarray, out: np.ndarray) -> bool:
    """Write the RGB rows of `box` to `out`. False if this way does not take the image. See `lanes.new_work`."""
    header = parse_header(data)
    seek_start = BITS + data.size + OVERRUN
    planes_start = seek_start + record.size + PADDING
    seek, planes = load_record(record, header, work[seek_start:planes_start]), work[planes_start:]
    has_usual_chroma = header.down <= header.across <= 2 and header.width > 4  # narrower is upsampled another way
    if seek.spacing == 0 or not (header.components == 1 or (has_usual_chroma and is_ycc(data, header))):
        return False
    if not (0 <= box.left < box.right <= header.width and 0 <= box.top < box.bottom <= header.height):
        return False
    if out.size < 3 * (box.right - box.left) * (box.bottom - box.top) + SPARE:
        return False
    area = _area_around(box, header)
    blocks = (area.right - area.left + area.left % seek.spacing) * blocks_per_mcu(header)  # in a row, from its entry
    if blocks > MOST_BLOCKS or planes.size < 3 * area.plane_size + 2 * area.pitch:
        return False
    factors = np.empty((3, 64), np.int16)  # each component's, which undo its quantisation
    if not set_up_tables(data, header, LANES * blocks, work, factors):
        return False
    available = unstuff_to(data, header, read_entry(seek, area.bottom, 0).position, work[BITS:])
    lanes: Any = np.zeros(LANES, LANE)
    for i, lane in enumerate(lanes):
        lane.start = lane.cursor = lane.stop = 64 * blocks * i
        lane.column = area.right  # as if it had just finished a row
    if not _decode_rows(work, lanes, header, seek, area, available, factors, planes):
        return False
    _to_rgb(planes, header, area, box, np.empty(area.pitch, np.uint16), out)
    return True


@leaf
def _area_around(box: Any, header: Header) -> _Area:
    columns, rows = mcu_grid(header)
    mcu_width, mcu_height = 8 * header.across, 8 * header.down
    x_margin, y_margin = 2 * (header.across - 1), 2 * (header.down - 1)  # upsampling reads the next chroma sample
    left = max(box.left - x_margin, 0) // mcu_width
    top = max(box.top - y_margin, 0) // mcu_height
    right = min((box.right + x_margin - 1) // mcu_width + 1, columns)
    bottom = min((box.bottom + y_margin - 1) // mcu_height + 1, rows)
    pitch = mcu_width * (right - left) + _ROW_MARGIN
    return _Area(left, top, right, bottom, pitch, pitch * mcu_height * (bottom - top))


@leaf
def _decode_rows(
    work: np.ndarray,
    lanes: Any,
    header: Header,
    seek: SeekRecord,
    area: _Area,
    available: int,
    factors: Any,
    planes: Any,
) -> bool:
    """Deal the area's rows out to the lanes. False if one left the `available` bits."""
    busy, next_row, is_sound = LANES, area.top, True
    while busy:
        for i in range(busy - 1, -1, -1):
            lane = lanes[i]
            if lane.cursor < lane.stop:
                continue
            _finish_run(work, lane, header, area, factors, planes)
            is_sound &= lane.position <= available
            if lane.column == area.right and next_row < area.bottom:
                _start_row(lane, seek, next_row, area.left)
                is_sound &= 0 <= lane.position <= available
                next_row += 1
            if lane.column < area.right and is_sound:
                _start_run(lane, header, area)
            else:  # the lane retires, and the last busy one takes its place
                busy -= 1
                lanes[i] = lanes[busy]
        if busy:
            advance(work, lanes, busy)
    return is_sound


@leaf
def _start_row(lane: Any, seek: SeekRecord, row: int, column: int) -> None:
    """At the last entry up to that column."""
    entry = read_entry(seek, row, column // seek.spacing)
    lane.position = entry.position
    lane.row = row
    lane.column = column - column % seek.spacing
    for component in range(3):
        lane.predictors[component] = entry.predictors[component]


@leaf
def _start_run(lane: Any, header: Header, area: _Area) -> None:
    """A run is the rest of the lane's row, or of its restart interval if that ends first."""
    count, interval = area.right - lane.column, header.restart_interval
    if interval:
        columns, _ = mcu_grid(header)
        since_restart = (lane.row * columns + lane.column) % interval
        count = min(count, interval - since_restart)
        if since_restart == 0:
            lane.position = next_byte(lane.position)
            lane.predictors[:] = 0
    lane.cursor = lane.start
    lane.stop = lane.start + 64 * blocks_per_mcu(header) * count


@leaf
def _finish_run(
    work: np.ndarray, lane: Any, header: Header, area: _Area, factors: np.ndarray, planes: np.ndarray
) -> None:
    """Turn a lane's blocks into samples, where they fall in `area`, and clear them."""
    at, end = COEFFICIENTS + 2 * lane.start, COEFFICIENTS + 2 * lane.stop
    row = lane.row - area.top
    while at < end:
        column = lane.column - area.left
        for block in range(blocks_per_mcu(header)):
            component = component_of(header, block)
            predictor = lane.predictors[U(component)]
            lane.predictors[U(component)] += load_i16(work, at)
            if column >= 0:  # those before were decoded only to get here
                # An MCU has one block of each colour, and up to 2 x 2 of luma.
                x = column if component else column * header.across + (block & 1)
                y = row if component else row * header.down + (block >> 1)
                to = component * area.plane_size + 8 * (y * area.pitch + x)
                inverse_dct(work, at, predictor, factors[U(component)], planes, to, area.pitch)
            at += 128
        lane.column += 1
    work[COEFFICIENTS + 2 * lane.start : end] = 0


@leaf
def _to_rgb(planes: np.ndarray, header: Header, area: _Area, box: Any, sums: np.ndarray, out: np.ndarray) -> None:
    left, width = box.left - 8 * header.across * area.left, box.right - box.left
    chroma_rows = 3 * area.plane_size  # two rows after the planes, for upsampled Cb and Cr
    planes[chroma_rows : chroma_rows + 2 * area.pitch] = 128  # no colour, which is how they stay for grey
    for y in range(box.top, box.bottom):
        luma = (y - 8 * header.down * area.top) * area.pitch + left
        blue, red = luma + area.plane_size, luma + 2 * area.plane_size
        if header.across == 2:
            for plane in (1, 2):
                target = planes[chroma_rows + (plane - 1) * area.pitch :]
                _upsample(planes[plane * area.plane_size :], header, area, box, y, sums, target)
        if header.across == 2 or header.components == 1:
            blue = chroma_rows + (left & 1)
            red = blue + area.pitch
        for x in range(0, width, 16):
            convert_16(planes, luma + x, blue + x, red + x, out, 3 * ((y - box.top) * width + x))


@leaf
def _upsample(
    plane: np.ndarray, header: Header, area: _Area, box: Any, y: int, sums: np.ndarray, target: np.ndarray
) -> None:
    """The chroma of the box's row `y`, at twice its width. libjpeg's "fancy" way: the nearest sample weighs 3 to 1."""
    near_y = far_y = y // header.down
    if header.down == 2:
        far_y = min(max(near_y + (1 if y & 1 else -1), 0), (header.height - 1) // 2)
    first = box.left // 2
    count = (box.right + 1) // 2 - first
    origin = first - 8 * (area.top * area.pitch + area.left)
    near_at, far_at = origin + near_y * area.pitch, origin + far_y * area.pitch
    near, far = plane[near_at:], plane[far_at:]
    for i in range(count):
        sums[i + 1] = np.uint16(3) * near[i] + far[i]
    # The sample on each side, or at the image's edge the last one again.
    sums[0] = 3 * plane[near_at - 1] + plane[far_at - 1] if first > 0 else sums[1]
    sums[count + 1] = 3 * near[count] + far[count] if first + count <= (header.width - 1) // 2 else sums[count]
    even, odd = (np.uint16(8), np.uint16(7)) if header.down == 2 else (np.uint16(4), np.uint16(8))  # its rounding
    for i in range(count):
        middle = np.uint16(3 * sums[i + 1])
        target[2 * i] = np.uint16(middle + sums[i] + even) >> 4
        target[2 * i + 1] = np.uint16(middle + sums[i + 2] + odd) >> 4
