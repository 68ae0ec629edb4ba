"""Reads a JPEG's header without the interpreter lock. Every offset it returns lies inside the data."""

import numpy as np

from imgpack.kernels.jit import S, inline, kernel

# Fields of a parsed header. Offsets point at a segment's payload, or at a table's identifying byte.
KIND, WIDTH, HEIGHT, ORIENTATION, COMPONENTS, ACROSS, DOWN, RESTART, FRAME, SCAN, DATA, JFIF, ADOBE = range(13)
QUANT, HUFFMAN, FIELDS = 13, 17, 25  # four quantisation tables; four DC, then four AC tables

# Kinds: needs Pillow; 8-bit grey or colour that every libjpeg-turbo takes; also one Huffman-coded baseline scan.
UNUSUAL, PLAIN, SEQUENTIAL = range(3)


@inline
def _number(data: np.ndarray, at: int, size: int, little: bool) -> int:
    value = 0
    for i in range(size):
        value = value << 8 | S(data[at + (size - 1 - i if little else i)])
    return value


@kernel
def _exif_orientation(data: np.ndarray, start: int, end: int) -> int:
    little = data[start] == 0x49
    directory = start + _number(data, start + 4, 4, little)
    if directory + 2 <= end:
        for i in range(min(_number(data, directory, 2, little), (end - directory - 2) // 12)):
            entry = directory + 2 + 12 * i
            if _number(data, entry, 2, little) == 0x0112:
                value = _number(data, entry + 8, 4 if _number(data, entry + 2, 2, little) == 4 else 2, little)
                return value if 1 <= value <= 8 else 1
    return 1


@kernel
def _note_tables(data: np.ndarray, marker: int, at: int, end: int, header: np.ndarray) -> bool:
    while at < end:
        high, number = data[at] >> 4, data[at] & 15
        if high > 1 or number > 3 or at + 17 > end:
            return False
        if marker == 0xDB:
            header[QUANT + number] = at
            at += 65 + 64 * S(high)
        else:
            header[HUFFMAN + 4 * high + number] = at
            symbols = 0
            for i in range(1, 17):
                symbols += S(data[at + i])
            if symbols > 256:
                return False
            at += 17 + symbols
    return at == end


@kernel
def _classify(data: np.ndarray, header: np.ndarray, progressive: bool) -> int:
    frame, scan, components = header[FRAME], header[SCAN], header[COMPONENTS]
    if frame == 0 or data[frame] != 8 or min(header[WIDTH], header[HEIGHT]) < 1:
        return UNUSUAL
    if (components != 1 and components != 3) or max(header[WIDTH], header[HEIGHT]) > 65500:
        return UNUSUAL
    sampling = data[frame + 7]
    if sampling != 0x11 and sampling != 0x21 and sampling != 0x22 and sampling != 0x12 and sampling != 0x41:
        return UNUSUAL
    if components == 3 and (data[frame + 10] != 0x11 or data[frame + 13] != 0x11):
        return UNUSUAL
    header[ACROSS], header[DOWN] = (sampling >> 4, sampling & 15) if components == 3 else (1, 1)
    tail = scan + 1 + 2 * components
    if progressive or header[DATA] != tail + 3 or data[scan] != components:
        return PLAIN
    for i in range(components):
        quant, dc, ac = data[frame + 8 + 3 * i], data[scan + 2 + 2 * i] >> 4, data[scan + 2 + 2 * i] & 15
        if max(quant, dc, ac) > 3 or data[scan + 1 + 2 * i] != data[frame + 6 + 3 * i]:
            return PLAIN
        if min(header[QUANT + quant], header[HUFFMAN + dc], header[HUFFMAN + 4 + ac]) == 0:
            return PLAIN
    return SEQUENTIAL if _number(data, tail, 3, False) == 0x003F00 else PLAIN


@kernel
def parse_header(data: np.ndarray) -> np.ndarray:
    header = np.zeros(FIELDS, np.int64)
    at, progressive = 2, False
    if data.size < 4 or data[0] != 0xFF or data[1] != 0xD8:
        return header
    while at + 4 <= data.size and data[at] == 0xFF:
        marker = S(data[at + 1])
        if marker == 0xFF:
            at += 1
            continue
        start, end = at + 4, at + 2 + _number(data, at + 2, 2, False)
        if end < start or end > data.size:
            break
        size = end - start
        tag = _number(data, start, 5, False) if size >= 5 else 0
        if 0xC0 <= marker <= 0xC2:
            if header[FRAME] or size < 6 or size != 6 + 3 * S(data[start + 5]):
                break
            header[FRAME], header[COMPONENTS], progressive = start, data[start + 5], marker == 0xC2
            header[HEIGHT], header[WIDTH] = _number(data, start + 1, 2, False), _number(data, start + 3, 2, False)
        elif marker in (0xC4, 0xDB):
            if not _note_tables(data, marker, start, end, header):
                break
        elif marker == 0xDD and size == 2:
            header[RESTART] = _number(data, start, 2, False)
        elif marker == 0xE0 and size >= 14 and tag == 0x4A46494600:
            header[JFIF] = start
        elif marker == 0xEE and size >= 12 and tag == 0x41646F6265:
            header[ADOBE] = start
        elif marker == 0xE1 and size >= 14 and tag == 0x4578696600 and header[ORIENTATION] == 0:
            header[ORIENTATION] = _exif_orientation(data, start + 6, end)
        elif marker == 0xDA:
            header[SCAN], header[DATA] = start, end
            header[KIND] = _classify(data, header, progressive)
            break
        elif not (0xE0 <= marker <= 0xEF or marker == 0xFE):
            break
        at = end
    header[ORIENTATION] = max(header[ORIENTATION], 1)
    return header


@inline
def mcu_grid(header: np.ndarray) -> tuple[int, int]:
    """Columns and rows of minimum coded units."""
    return -(-header[WIDTH] // (8 * header[ACROSS])), -(-header[HEIGHT] // (8 * header[DOWN]))
