"""Decodes a region of a JPEG straight from its seek record, to the very pixels that libjpeg-turbo gives.

It takes full-size grey, 4:4:4, 4:2:2 and 4:2:0 YCbCr. Anything else is cut and given to libjpeg-turbo.
"""

import numpy as np

from imgpack.images.jpeg import header as h
from imgpack.images.jpeg.arithmetic import PLACES, convert_16, inverse_dct
from imgpack.images.jpeg.entropy import unstuff
from imgpack.images.jpeg.lanes import BITS, CHOICES, COEFFICIENTS, LANES, MOST_BLOCKS, OVERRUN, advance, fill_table
from imgpack.images.jpeg.seek import load_record, read_entry
from imgpack.kernels.jit import S, U, kernel, leaf
from imgpack.kernels.simd import load_i16

SPARE = 48  # bytes that the output needs after its pixels
# A lane's columns after position, cursor and stop: its first block, MCU row, next MCU, and DC predictors.
_POSITION, _CURSOR, _STOP, _BASE, _ROW, _MCU, _DC = range(7)


def room_needed(data_size: int, width: int, height: int) -> int:
    """Enough work space for `decode_region`: the scan, the record, and three planes with their margins."""
    return data_size + data_size // 8 + OVERRUN + 3 * (width + 80) * (height + 41)


@kernel
def _suits(data: np.ndarray, header: np.ndarray) -> bool:
    if header[h.COMPONENTS] == 1:
        return True
    frame, adobe = header[h.FRAME], header[h.ADOBE]
    is_ycc = header[h.JFIF] > 0 or (data[adobe + 11] == 1 if adobe else data[frame + 6] == 1)
    return is_ycc and header[h.DOWN] <= header[h.ACROSS] <= 2 and header[h.WIDTH] > 4


@leaf
def _set_up(data: np.ndarray, header: np.ndarray, blocks: int, work: np.ndarray, steps: np.ndarray) -> bool:
    """Fill in the Huffman tables, which of them each of `blocks` blocks takes, and the quantisation steps."""
    luma_blocks, ready = header[h.ACROSS] * header[h.DOWN], 0
    per_mcu = luma_blocks + header[h.COMPONENTS] - 1
    for block in range(per_mcu):
        component = max(0, block - luma_blocks + 1)
        choice = S(data[header[h.SCAN] + 2 + 2 * component])
        for table in (choice >> 4, 4 + (choice & 15)):
            if not ready >> table & 1 and not fill_table(data, header[h.HUFFMAN + table], table, work):
                return False
            ready |= 1 << table
        for at in range(CHOICES + 64 * block, CHOICES + 64 * blocks, 64 * per_mcu):
            for k in range(64):
                work[U(at + k)] = 4 + (choice & 15)
            work[at] = choice >> 4
        at = header[h.QUANT + data[header[h.FRAME] + 8 + 3 * component]]
        if data[at] >> 4:
            return False
        for k in range(64):
            steps[64 * component + PLACES[k]] = data[at + 1 + k]
    return True


@leaf
def _finish_run(
    work: np.ndarray, lane: np.ndarray, header: np.ndarray, area: np.ndarray, steps: np.ndarray, planes: np.ndarray
) -> None:
    """Turn a lane's blocks into samples, where they fall in `area`, and clear them."""
    across, down, per_mcu = (
        header[h.ACROSS],
        header[h.DOWN],
        header[h.ACROSS] * header[h.DOWN] + header[h.COMPONENTS] - 1,
    )
    first, first_row, pitch, size = area[0], area[2], area[4], area[5]
    at, end = COEFFICIENTS + 2 * lane[_BASE], COEFFICIENTS + 2 * lane[_STOP]
    row = lane[_ROW] - first_row
    while at < end:
        column = lane[_MCU] - first
        for block in range(per_mcu):
            component = max(0, block - across * down + 1)
            predictor = lane[U(_DC + component)]
            lane[U(_DC + component)] += load_i16(work, at)
            if column >= 0:
                x, y = (column, row) if component else (column * across + (block & 1), row * down + (block >> 1))
                to = component * size + 8 * (y * pitch + x)
                inverse_dct(work, at, predictor, steps, 64 * component, planes, to, pitch)
            at += 128
        lane[_MCU] += 1
    work[COEFFICIENTS + 2 * lane[_BASE] : end] = 0


@leaf
def _upsample(
    planes: np.ndarray, near: int, far: int, low: int, high: int, count: int, sums: np.ndarray, to: int
) -> None:
    """A row of chroma at twice the width, from `count` samples at `near` and the next nearest row's at `far`.

    Samples `low` to `high` from those offsets exist; past them the last is repeated.
    """
    near_row, far_row, target = planes[near:], planes[abs(far) :], planes[to:]
    for i in range(count):
        sums[i + 1] = np.uint16(3) * near_row[i] + far_row[i]
    sums[0], sums[count + 1] = sums[1], sums[count]
    if low < 0:
        sums[0] = 3 * planes[near - 1] + planes[abs(far) - 1]
    if high >= count:
        sums[count + 1] = 3 * near_row[count] + far_row[count]
    even, odd = (np.uint16(4), np.uint16(8)) if far < 0 else (np.uint16(8), np.uint16(7))  # libjpeg's rounding
    for i in range(count):
        middle = np.uint16(3 * sums[i + 1])
        target[2 * i] = np.uint16(middle + sums[i] + even) >> 4
        target[2 * i + 1] = np.uint16(middle + sums[i + 2] + odd) >> 4


@leaf
def _to_rgb(
    planes: np.ndarray, header: np.ndarray, area: np.ndarray, box: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    across, down, pitch, size = header[h.ACROSS], header[h.DOWN], area[4], area[5]
    left, width = box[0] - 8 * across * area[0], box[2] - box[0]
    count = (left + width + 1) // 2 - left // 2
    last_column = (header[h.WIDTH] - 1) // 2 - box[0] // 2
    rows = 3 * size  # upsampled rows follow the planes
    planes[rows : rows + 2 * pitch] = 128
    for y in range(box[1], box[3]):
        luma = (y - 8 * down * area[2]) * pitch + left
        blue, red = size + luma, 2 * size + luma
        if across == 2:
            far = min(max(y // 2 + 2 * (y & 1) - 1, 0), (header[h.HEIGHT] - 1) // 2)
            for plane in (1, 2):
                start = plane * size + left // 2 - 8 * area[2] * pitch
                near = start + y // down * pitch
                other = start + far * pitch if down == 2 else -near
                _upsample(planes, near, other, -(box[0] // 2), last_column, count, sums, rows + (plane - 1) * pitch)
        if across == 2 or header[h.COMPONENTS] == 1:
            blue, red = rows + (left & 1), rows + pitch + (left & 1)
        for x in range(0, width, 16):
            convert_16(planes, luma + x, blue + x, red + x, out, 3 * ((y - box[1]) * width + x))


@kernel
def decode_region(data: np.ndarray, record: np.ndarray, box: np.ndarray, work: np.ndarray, out: np.ndarray) -> bool:
    """Write the RGB rows of `box` (left, top, right, bottom) to `out`. False if this way does not take the image.

    `work` comes from `lanes.new_work`.
    """
    header, seek_start = h.parse_header(data), BITS + data.size + OVERRUN
    seek, planes = work[seek_start : seek_start + record.size + 8], work[seek_start + record.size + 8 :]
    spacing, entry_bits = load_record(record, header, seek)
    if spacing == 0 or not _suits(data, header) or out.size < 3 * (box[2] - box[0]) * (box[3] - box[1]) + SPARE:
        return False
    if not (0 <= box[0] < box[2] <= header[h.WIDTH] and 0 <= box[1] < box[3] <= header[h.HEIGHT]):
        return False
    across, down, interval = header[h.ACROSS], header[h.DOWN], header[h.RESTART]
    (columns, rows), per_mcu = h.mcu_grid(header), across * down + header[h.COMPONENTS] - 1
    # Upsampling reads the chroma sample on each side.
    first, first_row = max(box[0] - 2 * (across - 1), 0) // (8 * across), max(box[1] - 2 * (down - 1), 0) // (8 * down)
    last = min((box[2] + 2 * (across - 1) - 1) // (8 * across) + 1, columns)
    last_row = min((box[3] + 2 * (down - 1) - 1) // (8 * down) + 1, rows)
    pitch, per_row, start = 8 * across * (last - first) + 40, -(-columns // spacing), first - first % spacing
    area = np.array((first, last, first_row, last_row, pitch, pitch * 8 * down * (last_row - first_row)))
    blocks, steps = (last - start) * per_mcu, np.empty(3 * 64, np.int16)
    if blocks > MOST_BLOCKS or planes.size < 3 * area[5] + 2 * pitch:
        return False
    if not _set_up(data, header, LANES * blocks, work, steps):
        return False

    state, lanes = np.empty(4, np.int64), np.zeros((LANES, _DC + 3), np.int64)
    read_entry(seek, last_row * per_row, entry_bits, state)
    available = 8 * unstuff(data, header[h.DATA], work[BITS:], (state[0] + 7) >> 3, state[:0])[0]
    for i in range(LANES):
        lanes[i, _BASE] = lanes[i, _CURSOR] = lanes[i, _STOP] = 64 * blocks * i
        lanes[i, _MCU] = last
    busy, next_row, sound = LANES, first_row, True
    while busy:
        for i in range(busy - 1, -1, -1):
            lane = lanes[i]
            if lane[_CURSOR] < lane[_STOP]:
                continue
            _finish_run(work, lane, header, area, steps, planes)
            sound &= lane[_POSITION] <= available
            if lane[_MCU] == last and next_row < last_row:
                read_entry(seek, next_row * per_row + start // spacing, entry_bits, state)
                lane[_POSITION], lane[_ROW], lane[_MCU], next_row = state[0], next_row, start, next_row + 1
                lane[_DC], lane[_DC + 1], lane[_DC + 2] = state[1], state[2], state[3]
                sound &= 0 <= state[0] <= available
            if lane[_MCU] == last or not sound:  # the lane retires, and the last busy one takes its place
                busy -= 1
                for k in range(lane.size):
                    lane[k] = lanes[busy, k]
                continue
            count, mcu = last - lane[_MCU], lane[_ROW] * columns + lane[_MCU]
            if interval:
                count = min(count, interval - mcu % interval)
                if mcu % interval == 0:
                    lane[_POSITION], lane[_DC], lane[_DC + 1], lane[_DC + 2] = (lane[_POSITION] + 7) & ~7, 0, 0, 0
            lane[_CURSOR], lane[_STOP] = lane[_BASE], lane[_BASE] + 64 * per_mcu * count
        if busy:
            advance(work, lanes, busy)
    if sound:
        _to_rgb(planes, header, area, box, np.empty(pitch, np.uint16), out)
    return sound
