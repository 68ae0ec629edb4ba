"""Cuts a region out of a JPEG without decoding it. The result is a smaller JPEG with the same coefficients."""

import numpy as np

from imgpack.images.jpeg import header as h
from imgpack.images.jpeg.entropy import (
    LARGEST_DC_CATEGORY,
    SLACK,
    copy_bits,
    huffman_tables,
    put,
    read_dc,
    skip_ac,
    stuff,
    unstuff,
)
from imgpack.images.jpeg.seek import load_record, read_entry
from imgpack.kernels.jit import S, inline, kernel

_HEADER_ROOM = 4096
# libjpeg-turbo leaves its fast Huffman loop when fewer bytes than this are left, so callers pass them along.
DECODER_TAIL = 512 * 6
_EXIF = np.frombuffer(b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x01\0\0\0\0\0\0", np.uint8)


def work_size(data_size: int) -> int:
    """Bytes of scratch space that `cut` needs for a JPEG of this size."""
    return 5 * (data_size + data_size // 8 + _HEADER_ROOM + DECODER_TAIL)


@kernel
def _segment(out: np.ndarray, to: int, marker: int, source: np.ndarray, at: int, size: int) -> int:
    out[to], out[to + 1], out[to + 2], out[to + 3] = 0xFF, marker, (size + 2) >> 8, (size + 2) & 0xFF
    for i in range(size):
        out[to + 4 + i] = source[at + i]
    return to + 4 + size


@kernel
def _complete_dc_table(out: np.ndarray, start: int, end: int, codes: np.ndarray) -> int:
    """Give the DC table segment out[start:end] every size category, and note each one's code and length."""
    present = 0
    for at in range(start + 21, end):
        present |= 1 << S(out[at])
    for category in range(LARGEST_DC_CATEGORY + 1):
        if not present >> category & 1:
            out[end] = category
            out[start + 3] += 1
            out[start + 20] += 1
            end += 1
    code, at = 0, start + 21
    for length in range(1, 17):
        for _ in range(out[start + 4 + length]):
            codes[out[at]] = code << 8 | length
            code, at = code + 1, at + 1
        code <<= 1
    return end


@kernel
def _write_header(
    data: np.ndarray, header: np.ndarray, width: int, height: int, exif: bool, out: np.ndarray, dc_codes: np.ndarray
) -> int:
    components, scan = header[h.COMPONENTS], header[h.SCAN]
    out[0], out[1], to = 0xFF, 0xD8, 2
    if header[h.JFIF]:  # with Adobe's segment, this decides the colour space
        to = _segment(out, to, 0xE0, data, header[h.JFIF], 14)
        out[to - 2] = out[to - 1] = 0  # no thumbnail
    if header[h.ADOBE]:
        to = _segment(out, to, 0xEE, data, header[h.ADOBE], 12)
    if exif and header[h.ORIENTATION] != 1:
        to = _segment(out, to, 0xE1, _EXIF, 0, _EXIF.size)
        out[to - 7] = header[h.ORIENTATION]
    for at in header[h.QUANT : h.QUANT + 4]:
        if at:
            to = _segment(out, to, 0xDB, data, at, 129 if data[at] >> 4 else 65)
    frame = to + 4
    to = _segment(out, to, S(data[header[h.FRAME] - 3]), data, header[h.FRAME], 6 + 3 * components)
    out[frame + 1], out[frame + 2], out[frame + 3], out[frame + 4] = height >> 8, height & 255, width >> 8, width & 255
    used = 0
    for component in range(components):
        choice = S(data[scan + 2 + 2 * component])
        used |= 1 << (choice >> 4) | 16 << (choice & 15)
    for table in range(8):
        if used >> table & 1:
            at, start, size = header[h.HUFFMAN + table], to, 17
            for length in range(1, 17):
                size += S(data[at + length])
            to = _segment(out, to, 0xC4, data, at, size)
            if table < 4:
                to = _complete_dc_table(out, start, to, dc_codes[table])
    return _segment(out, to, 0xDA, data, scan, 4 + 2 * components)


@inline
def _span(low: int, high: int, sampling: int, scale: int, unit: int, units: int) -> tuple[int, int]:
    # Chroma upsampling reads a neighbour on each side, and changes method below three chroma samples.
    margin = 2 * scale if sampling > 1 else 0
    first, last = max(low - margin, 0) // unit, min(-(-(high + margin) // unit), units)
    return (max(first - 1, 0) if margin and last == units and last - first == 1 else first), last


@kernel
def cut(data: np.ndarray, record: np.ndarray, region: np.ndarray, exif: bool, work: np.ndarray) -> tuple:
    """Write to the start of `work` a JPEG that holds `region`: left, top, right, bottom and the decoder's scale.

    Returns its size and its left, top, width and height in the stored image. The size is 0 if the record does
    not fit the data. `exif` keeps the orientation.
    """
    refused = (0, 0, 0, 0, 0)
    header = h.parse_header(data)
    room = work.size // 5
    out, source, joined, seek = work[: 2 * room], work[2 * room : 3 * room], work[3 * room : 4 * room], work[4 * room :]
    spacing, entry_bits = load_record(record, header, seek)
    if spacing == 0 or room < data.size + _HEADER_ROOM:
        return refused
    sound, tables = huffman_tables(data, header)
    if not sound:
        return refused

    columns, rows = h.mcu_grid(header)
    per_row, interval = -(-columns // spacing), header[h.RESTART]
    step_x, step_y = 8 * header[h.ACROSS] * spacing, 8 * header[h.DOWN]
    first, last = _span(region[0], region[2], header[h.ACROSS], region[4], step_x, per_row)
    first_row, last_row = _span(region[1], region[3], header[h.DOWN], region[4], step_y, rows)
    if first >= last or first_row >= last_row:
        return refused
    left, top = first * step_x, first_row * step_y
    width, height = min(last * step_x, header[h.WIDTH]) - left, min(last_row * step_y, header[h.HEIGHT]) - top

    begin, end, written = np.empty(4, np.int64), np.empty(4, np.int64), np.zeros(4, np.int64)
    read_entry(seek, (last_row - 1) * per_row + last, entry_bits, end)
    available = 8 * unstuff(data, header[h.DATA], source, (end[0] + 7) >> 3, begin[:0])[0]
    dc_codes = np.zeros((4, LARGEST_DC_CATEGORY + 1), np.int64)
    size = _write_header(data, header, width, height, exif, out, dc_codes)
    luma_blocks, components = header[h.ACROSS] * header[h.DOWN], header[h.COMPONENTS]
    position, limit = 0, 8 * (room - _HEADER_ROOM - SLACK)
    for row in range(first_row, last_row):
        mcu, stop = row * columns + first * spacing, row * columns + min(last * spacing, columns)
        read_entry(seek, row * per_row + first, entry_bits, begin)
        while mcu < stop:  # one run of bits, or one per restart interval
            until, entry = stop, row * per_row + last
            if interval:
                if mcu % interval == 0:
                    begin[0], begin[1], begin[2], begin[3] = (begin[0] + 7) & ~7, 0, 0, 0
                if (mcu // interval + 1) * interval < stop:
                    until, entry = (mcu // interval + 1) * interval, rows * per_row + mcu // interval + 1
            read_entry(seek, entry, entry_bits, end)
            at = begin[0]
            if not 0 <= at <= end[0] <= available or position + end[0] - at > limit:
                return refused
            # Re-code each component's first DC difference against the predictor that the last run left.
            for component in range(components):
                at, difference = read_dc(source, at, tables, component)
                difference += begin[1 + component] - written[1 + component]
                category = 0
                while abs(difference) >> category:
                    category += 1
                if not 0 <= at <= end[0] or category > LARGEST_DC_CATEGORY:
                    return refused
                code = dc_codes[data[header[h.SCAN] + 2 + 2 * component] >> 4, category]
                magnitude = (difference - (difference < 0)) & ((1 << category) - 1)
                position = put(joined, position, code >> 8 << category | magnitude, (code & 0xFF) + category)
                rest = at
                if component == components - 1:
                    at = end[0]
                else:
                    for block in range(1 if component else luma_blocks):
                        if block:
                            at = read_dc(source, at, tables, component)[0]
                        if at >= 0:
                            at = skip_ac(source, at, tables, component)
                        if not 0 <= at <= end[0]:
                            return refused
                position = copy_bits(source, rest, at, joined, position)
            for field in range(4):
                begin[field] = written[field] = end[field]
            mcu = until
    spare = -position & 7
    position = put(joined, position, (1 << spare) - 1, spare)
    size = stuff(joined, position >> 3, out, size)
    out[size], out[size + 1] = 0xFF, 0xD9
    return size + 2, left, top, width, height
