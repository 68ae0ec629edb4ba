"""Reads a JPEG's header without the interpreter lock. Every offset it returns lies inside the data."""

from typing import NamedTuple

import numpy as np

from imgpack.images.jpeg import segments
from imgpack.images.orientation import EXIF_TAG, UPRIGHT
from imgpack.kernels.arrays import Data, Integers
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import S, kernel
from imgpack.kernels.making import zeros

# Kinds: needs Pillow; 8-bit grey or colour that every libjpeg-turbo takes; also one Huffman-coded baseline scan.
UNUSUAL, PLAIN, SEQUENTIAL = range(3)

_JFIF_TAG, _EXIF_TAG, _ADOBE_TAG = (int.from_bytes(tag, "big") for tag in (b"JFIF\0", b"Exif\0", b"Adobe"))
_INTEL = ord("I")  # how little-endian EXIF starts

# How many bytes of these segments' payloads a decoder reads.
JFIF_SIZE = 14
ADOBE_SIZE = 12
# Offsets within a component's three bytes, which start with its id.
_SAMPLING = 1
QUANT_NUMBER = 2

FIRST_AC = 4  # Huffman tables are numbered 0 to 3 for DC, then 4 to 7 for AC
SYMBOLS = 17  # where a Huffman table's symbols start: after its number, and how many codes have each length
_SAMPLINGS = (0x11, 0x21, 0x22, 0x12, 0x41)  # of luma, across and down, that TurboJPEG has a name for
_LONGEST_SIDE = 65500  # libjpeg's limit
_ALL_COEFFICIENTS = 0x003F00  # how a sequential scan's header ends: from 0 to 63, at full precision


class Header(NamedTuple):
    kind: int
    width: int  # as stored
    height: int
    orientation: int
    components: int
    across: int  # luma blocks in a minimum coded unit (MCU), which also has one block of each chroma component
    down: int
    restart_interval: int  # in MCUs; 0 if there are no restart markers
    # Offsets of segments' payloads, and of tables by their number. 0 if there is none.
    frame: int
    scan: int
    coded_data: int
    jfif: int
    adobe: int
    quant_tables: Integers
    huffman_tables: Integers


@inline
def mcu_grid(header: Header) -> tuple[int, int]:
    """Columns and rows."""
    return -(-header.width // (8 * header.across)), -(-header.height // (8 * header.down))


@inline
def blocks_per_mcu(header: Header) -> int:
    return header.across * header.down + header.components - 1


@inline
def component_of(header: Header, block: int) -> int:
    """For a block of an MCU: 0 for luma, then 1 and 2."""
    return max(0, block - header.across * header.down + 1)


@inline
def huffman_numbers(data: np.ndarray, scan: int, component: int) -> tuple[int, int]:
    """A component's DC table and AC table."""
    both = S(data[scan + 2 + 2 * component])
    return both >> 4, FIRST_AC + (both & 15)


@inline
def described_at(frame: int, component: int) -> int:
    """Where the frame has a component's three bytes."""
    return frame + 6 + 3 * component


@inline
def is_ycc(data: np.ndarray, header: Header) -> bool:
    """Whether libjpeg takes three components for YCbCr: by JFIF, by Adobe's word, or by the first one's id."""
    is_said = data[header.adobe + 11] == 1 if header.adobe else data[described_at(header.frame, 0)] == 1
    return header.jfif > 0 or is_said


@inline
def _number(data: np.ndarray, at: int, size: int, little: bool) -> int:
    value = 0
    for i in range(size):
        value = value << 8 | S(data[at + (size - 1 - i if little else i)])
    return value


@leaf
def _exif_orientation(data: np.ndarray, start: int, end: int) -> int:
    """From the first TIFF directory, whose entries have 12 bytes: tag, type, count and value."""
    little = data[start] == _INTEL
    directory = start + _number(data, start + 4, 4, little)
    if directory + 2 <= end:
        for i in range(min(_number(data, directory, 2, little), (end - directory - 2) // 12)):
            entry = directory + 2 + 12 * i
            if _number(data, entry, 2, little) == EXIF_TAG:
                is_long = _number(data, entry + 2, 2, little) == 4
                value = _number(data, entry + 8, 4 if is_long else 2, little)
                return value if 1 <= value <= 8 else UPRIGHT
    return UPRIGHT


@leaf
def _note_tables(data: np.ndarray, marker: int, at: int, end: int, offsets: np.ndarray) -> bool:
    while at < end:
        high = S(data[at]) >> 4  # 1 for 16-bit factors, or for an AC table
        number = S(data[at]) & 15
        if high > 1 or number > 3 or at + SYMBOLS > end:
            return False
        if marker == segments.QUANT_TABLES:
            offsets[number] = at
            at += 65 + 64 * high
        else:
            offsets[FIRST_AC * high + number] = at
            symbols = 0
            for length in range(1, 17):
                symbols += S(data[at + length])
            if symbols > 256:
                return False
            at += SYMBOLS + symbols
    return at == end


@leaf
def _is_plain(data: np.ndarray, frame: int, width: int, height: int, components: int) -> bool:
    if frame == 0 or data[frame] != 8 or min(width, height) < 1 or max(width, height) > _LONGEST_SIDE:
        return False
    if components not in (1, 3) or S(data[described_at(frame, 0) + _SAMPLING]) not in _SAMPLINGS:
        return False
    return (
        components == 1 or data[described_at(frame, 1) + _SAMPLING] == data[described_at(frame, 2) + _SAMPLING] == 0x11
    )


@leaf
def _is_one_scan(data: np.ndarray, frame: int, scan: int, end: int, quant: np.ndarray, huffman: np.ndarray) -> bool:
    """Whether the scan has all coefficients of all components, in the frame's order and with all their tables."""
    components = S(data[frame + 5])
    if end != scan + 4 + 2 * components or data[scan] != components:
        return False
    for component in range(components):
        at = described_at(frame, component)
        dc, ac = huffman_numbers(data, scan, component)
        if max(S(data[at + QUANT_NUMBER]), dc, ac - FIRST_AC) > 3 or data[scan + 1 + 2 * component] != data[at]:
            return False
        if min(quant[data[at + QUANT_NUMBER]], huffman[dc], huffman[ac]) == 0:
            return False
    return _number(data, end - 3, 3, False) == _ALL_COEFFICIENTS


@helper
def parse_header(data: np.ndarray) -> Header:
    quant = zeros(np.int64, (4,))
    huffman = zeros(np.int64, (8,))
    width = height = orientation = components = interval = frame = scan = end = jfif = adobe = 0
    is_jpeg = data.size >= 4 and data[0] == 0xFF and data[1] == segments.IMAGE_START
    is_progressive = False
    at = 2
    while is_jpeg and not scan and at + 4 <= data.size and data[at] == 0xFF:
        marker = S(data[at + 1])
        if marker == 0xFF:  # padding
            at += 1
            continue
        start, end = at + 4, at + 2 + _number(data, at + 2, 2, False)
        if end < start or end > data.size:
            break
        size = end - start
        tag = _number(data, start, 5, False) if size >= 5 else 0
        if segments.BASELINE_FRAME <= marker <= segments.PROGRESSIVE_FRAME:
            if frame or size < 6 or size != 6 + 3 * S(data[start + 5]):
                break
            frame = start
            is_progressive = marker == segments.PROGRESSIVE_FRAME
            height = _number(data, start + 1, 2, False)
            width = _number(data, start + 3, 2, False)
            components = S(data[start + 5])
        elif marker in (segments.HUFFMAN_TABLES, segments.QUANT_TABLES):
            if not _note_tables(data, marker, start, end, quant if marker == segments.QUANT_TABLES else huffman):
                break
        elif marker == segments.RESTART_INTERVAL and size == 2:
            interval = _number(data, start, 2, False)
        elif marker == segments.JFIF and size >= JFIF_SIZE and tag == _JFIF_TAG:
            jfif = start
        elif marker == segments.ADOBE and size >= ADOBE_SIZE and tag == _ADOBE_TAG:
            adobe = start
        elif marker == segments.EXIF and size >= 14 and tag == _EXIF_TAG and not orientation:
            orientation = _exif_orientation(data, start + 6, end)
        elif marker == segments.SCAN:
            scan = start
        elif not (segments.JFIF <= marker <= segments.LAST_APPLICATION or marker == segments.COMMENT):
            break
        at = end
    kind = UNUSUAL
    sampling = 0x11
    if scan and _is_plain(data, frame, width, height, components):
        kind = SEQUENTIAL if not is_progressive and _is_one_scan(data, frame, scan, end, quant, huffman) else PLAIN
        sampling = S(data[described_at(frame, 0) + _SAMPLING]) if components == 3 else sampling
    picture = (width, height, max(orientation, UPRIGHT), components, sampling >> 4, sampling & 15)
    return Header(kind, *picture, interval, frame, scan, end, jfif, adobe, quant, huffman)


@kernel
def read_header(data: Data) -> Header:
    """`parse_header` as a kernel, which Python can call."""
    return parse_header(data)
