"""Cuts a box out of a JPEG without decoding it. The result is a smaller JPEG with the same coefficients."""

from typing import NamedTuple

import numpy as np

from imgpack.images.jpeg import entropy, segments
from imgpack.images.jpeg import header as jpeg
from imgpack.images.jpeg.entropy import LARGEST_DC_CATEGORY
from imgpack.images.jpeg.header import SYMBOLS, Header
from imgpack.images.jpeg.seek import SeekEntry, load_record, read_entry, read_restart
from imgpack.images.orientation import UPRIGHT
from imgpack.images.regions import Box
from imgpack.kernels.arrays import Data, Room
from imgpack.kernels.helpers import inline, leaf
from imgpack.kernels.jit import S, kernel
from imgpack.kernels.making import zeros

_HEADER_ROOM = 4096  # more than four quantisation and eight Huffman tables take
# libjpeg-turbo leaves its fast Huffman loop when fewer bytes than this are left, so callers pass them along.
DECODER_TAIL = 512 * 6
_ROOMS = 5  # of work space: two for the output, which stuffing may double; the scan; the joined runs; the record
_ONLY_ORIENTATION = np.frombuffer(b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x01\0\0\0\0\0\0", np.uint8)
_OPENING = 4  # bytes of a segment's marker and length


class Piece(NamedTuple):
    size: int  # of the new JPEG; 0 if the record does not fit the data
    left: int  # in the stored image
    top: int
    width: int
    height: int


class _Scan(NamedTuple):
    bits: np.ndarray  # unstuffed
    header: Header
    tables: np.ndarray
    dc_codes: np.ndarray  # in the new JPEG, by component and category: the code, and its length in the low byte


def work_size(data_size: int) -> int:
    """Bytes of scratch space that `cut` needs for a JPEG of this size."""
    return _ROOMS * (data_size + data_size // 8 + _HEADER_ROOM + DECODER_TAIL)


@kernel
def cut(data: Data, record: Data, box: Box, keep_orientation: bool, work: Room) -> Piece:
    """Write to the start of `work` a JPEG that holds `box`."""
    refused = Piece(0, 0, 0, 0, 0)
    header = jpeg.parse_header(data)
    room = work.size // _ROOMS
    out = work[: 2 * room]
    bits = work[2 * room : 3 * room]
    joined = work[3 * room : 4 * room]
    seek = load_record(record, header, work[4 * room :])
    if seek.spacing == 0 or room < data.size + _HEADER_ROOM:
        return refused
    are_sound, tables = entropy.skipping_tables(data, header)
    columns, rows = jpeg.mcu_grid(header)
    unit_width = 8 * header.across * seek.spacing
    unit_height = 8 * header.down
    first, last = _span(box.left, box.right, header.across, box.scale, unit_width, seek.per_row)
    first_row, last_row = _span(box.top, box.bottom, header.down, box.scale, unit_height, rows)
    if not are_sound or first >= last or first_row >= last_row:
        return refused
    left, top = first * unit_width, first_row * unit_height
    width = min(last * unit_width, header.width) - left
    height = min(last_row * unit_height, header.height) - top

    available = entropy.unstuff_to(data, header, read_entry(seek, last_row - 1, last).position, bits)
    dc_codes = zeros(np.int64, (3, LARGEST_DC_CATEGORY + 1))
    size = _write_header(data, header, width, height, keep_orientation, out, dc_codes)
    scan = _Scan(bits, header, tables, dc_codes)
    position = 0
    limit = 8 * (room - _HEADER_ROOM - entropy.SLACK)
    written = SeekEntry(0, (0, 0, 0))
    interval = header.restart_interval
    for row in range(first_row, last_row):
        begin = read_entry(seek, row, first)
        mcu = row * columns + first * seek.spacing
        stop = row * columns + min(last * seek.spacing, columns)
        while mcu < stop:  # one run of bits, or one per restart interval
            if interval and mcu % interval == 0:
                begin = SeekEntry(entropy.next_byte(begin.position), (0, 0, 0))
            mcu = min((mcu // interval + 1) * interval, stop) if interval else stop
            end = read_restart(seek, rows, mcu // interval) if mcu < stop else read_entry(seek, row, last)
            if not 0 <= begin.position <= end.position <= available or position + end.position - begin.position > limit:
                return refused
            position = _copy_run(scan, begin, end.position, written, joined, position)
            if position < 0:
                return refused
            begin = written = end
    spare = -position & 7
    position = entropy.put(joined, position, (1 << spare) - 1, spare)  # a scan ends with 1 bits
    size = entropy.stuff(joined, position >> 3, out, size)
    out[size] = 0xFF
    out[size + 1] = segments.IMAGE_END
    return Piece(size + 2, left, top, width, height)


@inline
def _span(low: int, high: int, sampling: int, scale: int, unit: int, units: int) -> tuple[int, int]:
    """The units of `unit` pixels that give those from `low` to `high` as a whole decode would."""
    margin = 2 * scale if sampling > 1 else 0  # chroma upsampling reads a neighbour on each side
    first = max(low - margin, 0) // unit
    last = min(-(-(high + margin) // unit), units)
    is_sliver = margin > 0 and last == units and last - first == 1  # and changes method below three chroma samples
    return max(first - 1, 0) if is_sliver else first, last


@leaf
def _copy_run(scan: _Scan, begin: SeekEntry, end: int, written: SeekEntry, out: np.ndarray, position: int) -> int:
    """Append a run, with each component's first DC difference re-coded against `written`. -1 if it is flawed."""
    bits, header, tables, dc_codes = scan
    at = begin.position
    for component in range(header.components):
        at, difference = entropy.read_dc(bits, at, tables, component)
        difference += begin.predictors[component] - written.predictors[component]
        category = 0
        while abs(difference) >> category:
            category += 1
        if not 0 <= at <= end or category > LARGEST_DC_CATEGORY:
            return -1
        code = dc_codes[component, category] >> 8
        length = dc_codes[component, category] & 0xFF
        magnitude = (difference - (difference < 0)) & ((1 << category) - 1)
        position = entropy.put(out, position, code << category | magnitude, length + category)
        unchanged = at
        if component == header.components - 1:
            at = end
        else:  # find the next component's first block
            for block in range(1 if component else header.across * header.down):
                if block:
                    at, _ = entropy.read_dc(bits, at, tables, component)
                if at >= 0:
                    at = entropy.skip_ac(bits, at, tables, component)
                if not 0 <= at <= end:
                    return -1
        position = entropy.copy_bits(bits, unchanged, at, out, position)
    return position


@leaf
def _write_header(
    data: np.ndarray, header: Header, width: int, height: int, with_exif: bool, out: np.ndarray, dc_codes: np.ndarray
) -> int:
    out[0] = 0xFF
    out[1] = segments.IMAGE_START
    to = 2
    if header.jfif:  # with Adobe's segment, this decides the colour space
        to = _segment(out, to, segments.JFIF, data, header.jfif, jpeg.JFIF_SIZE)
        out[to - 2] = out[to - 1] = 0  # no thumbnail
    if header.adobe:
        to = _segment(out, to, segments.ADOBE, data, header.adobe, jpeg.ADOBE_SIZE)
    if with_exif and header.orientation != UPRIGHT:
        to = _segment(out, to, segments.EXIF, _ONLY_ORIENTATION, 0, _ONLY_ORIENTATION.size)
        out[to - 7] = header.orientation  # the low byte of the one entry's value
    for at in header.quant_tables:
        if at:
            size = 129 if data[at] >> 4 else 65  # 16- or 8-bit factors
            to = _segment(out, to, segments.QUANT_TABLES, data, at, size)
    frame = to + _OPENING
    marker = S(data[header.frame - _OPENING + 1])
    to = _segment(out, to, marker, data, header.frame, 6 + 3 * header.components)
    out[frame + 1] = height >> 8
    out[frame + 2] = height & 255
    out[frame + 3] = width >> 8
    out[frame + 4] = width & 255
    for table, at in enumerate(header.huffman_tables):
        start = to
        for component in range(header.components):
            dc, ac = jpeg.huffman_numbers(data, header.scan, component)
            if table in (dc, ac) and to == start:
                size = SYMBOLS
                for length in range(1, 17):
                    size += S(data[at + length])
                to = _segment(out, to, segments.HUFFMAN_TABLES, data, at, size)
            if table == dc:
                to = _complete_dc_table(out, start + _OPENING, to, dc_codes[component])
    return _segment(out, to, segments.SCAN, data, header.scan, 4 + 2 * header.components)


@leaf
def _segment(out: np.ndarray, to: int, marker: int, source: np.ndarray, at: int, size: int) -> int:
    out[to] = 0xFF
    out[to + 1] = marker
    out[to + 2] = (size + 2) >> 8
    out[to + 3] = (size + 2) & 0xFF
    for i in range(size):
        out[to + _OPENING + i] = source[at + i]
    return to + _OPENING + size


@leaf
def _complete_dc_table(out: np.ndarray, table: int, end: int, codes: np.ndarray) -> int:
    """Give the DC table out[table:end] every category, as re-coding may need any. Note each one's code and length."""
    present = 0
    for at in range(table + SYMBOLS, end):
        present |= 1 << S(out[at])
    for category in range(LARGEST_DC_CATEGORY + 1):
        if not present >> category & 1:
            out[end] = category
            out[table - 1] += 1  # the segment's length
            out[table + 16] += 1  # the number of 16-bit codes
            end += 1
    code = 0
    at = table + SYMBOLS
    for length in range(1, 17):
        for _ in range(out[table + length]):
            codes[out[at]] = code << 8 | length
            code += 1
            at += 1
        code <<= 1
    return end
