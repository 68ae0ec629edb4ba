"""Rewrites a JPEG of several scans as one baseline scan of the same coefficients, with Huffman tables to fit."""

import heapq
import struct
from typing import NamedTuple

import numpy as np

from imgpack.images.decode import as_array
from imgpack.images.jpeg import segments as jpeg
from imgpack.images.jpeg.coefficients import Pass, read_scan, write_scan
from imgpack.images.jpeg.entropy import LARGEST_DC_CATEGORY
from imgpack.images.jpeg.segments import Segment, segments_of

_FRAMES = (jpeg.BASELINE_FRAME, jpeg.EXTENDED_FRAME, jpeg.PROGRESSIVE_FRAME)
_MOST_BLOCKS = 10  # in an MCU
_LONGEST_CODE = 16
# A block of 8-bit samples has a norm of at most 1024, and rounding can at most double a coefficient. Beyond that a
# decoder's 16-bit arithmetic overflows, each one's in its own way.
_LARGEST_NORM = 2048
_MCUS_AT_ONCE = 4096
_AC = 0x10  # in a Huffman table's number


class _Unfit(Exception):
    """The JPEG is damaged, or of a kind that is not rewritten."""


class _Component(NamedTuple):
    name: int
    across: int  # blocks in an MCU
    down: int
    first: int  # of those, among all components'


def _owners(members: list[_Component]) -> np.ndarray:
    """For each block of an MCU of these, the place of its component."""
    return np.repeat(np.arange(len(members)), [member.across * member.down for member in members])


class _Coefficients:
    """The coefficients of all blocks, in the order of a baseline scan."""

    def __init__(self, frame: bytes, max_pixels: int) -> None:
        precision, self.height, self.width, count = struct.unpack_from(">BHHB", frame)
        self.components = list[_Component]()
        self.per_mcu = 0
        for name, sampling, _ in struct.iter_unpack("BBB", frame[6:]):
            across, down = divmod(sampling if count > 1 else 0x11, 16)
            self.components.append(_Component(name, across, down, self.per_mcu))
            self.per_mcu += across * down
        all_have_blocks = all(component.across * component.down for component in self.components)
        has_blocks = all_have_blocks and self.per_mcu <= _MOST_BLOCKS
        has_components = 0 < count == len(self.components) <= 4
        if not (has_blocks and has_components and precision == 8 and 0 < self.width * self.height <= max_pixels):
            raise _Unfit
        self.mcu_width = 8 * max(component.across for component in self.components)
        self.mcu_height = 8 * max(component.down for component in self.components)
        self.columns = -(-self.width // self.mcu_width)
        self.rows = -(-self.height // self.mcu_height)
        self.values = np.zeros((self.rows * self.columns * self.per_mcu, 64), np.int16)

    def order(self, members: list[_Component]) -> tuple[np.ndarray, np.ndarray]:
        """The blocks of a scan of these components; and for each block of its MCU, whose it is."""
        if len(members) > 1:
            within = [member.first + at for member in members for at in range(member.across * member.down)]
            starts = self.per_mcu * np.arange(self.rows * self.columns)
            return (starts[:, None] + within).ravel(), _owners(members)
        # Alone, a component goes row by row, and leaves out the blocks that only fill up MCUs.
        ((_, across, down, first),) = members
        y, x = np.ogrid[: -(-self.height * down // self.mcu_height), : -(-self.width * across // self.mcu_width)]
        blocks = (y // down * self.columns + x // across) * self.per_mcu + first + y % down * across + x % across
        return blocks.ravel(), np.zeros(1, np.int64)

    def read(self, scan: Segment, huffman: dict[int, np.ndarray], restart_interval: int) -> None:
        named = {component.name: component for component in self.components}
        (first, last, precision) = scan.payload[-3:]
        chosen = list(struct.iter_unpack("BB", scan.payload[1:-3]))
        is_refining = precision >> 4 > 0
        if not (0 < len(chosen) <= len(named) and first <= last < 64) or (is_refining and first == 0 < last):
            raise _Unfit
        blocks, owners = self.order([named[name] for name, _ in chosen])
        tables = np.zeros((2 * len(chosen), 1 << _LONGEST_CODE), np.uint16)
        for at, (_, numbers) in enumerate(chosen):
            if first == 0 and not is_refining:
                tables[2 * at] = huffman[numbers >> 4]
            if last > 0:
                tables[2 * at + 1] = huffman[_AC | numbers & 15]
        interval = restart_interval * len(owners)
        described = Pass(blocks, owners, tables, first, last, precision & 15, is_refining, interval)
        if not read_scan(as_array(scan.after), described, self.values):
            raise _Unfit

    def check_range(self, factors: np.ndarray) -> None:
        """`factors` has each component's quantisation table."""
        mcus = self.values.reshape(-1, self.per_mcu, 64)
        of_blocks = factors[_owners(self.components)]
        for start in range(0, len(mcus), _MCUS_AT_ONCE):
            scaled = mcus[start : start + _MCUS_AT_ONCE] * of_blocks
            if np.einsum("ijk,ijk->ij", scaled, scaled).max() > _LARGEST_NORM**2:
                raise _Unfit

    def as_one_scan(self) -> list[Segment]:
        """The Huffman tables, and the scan."""
        owners = _owners(self.components)
        codes, counts = np.zeros((2, 4, 256), np.int64)
        write_scan(self.values, owners, codes, counts, 0)
        sizes = np.arange(256) & 15
        tables = []
        if counts[:, sizes > LARGEST_DC_CATEGORY].any():  # more than 8-bit samples give
            raise _Unfit
        for row, number in enumerate((0, _AC, 1, _AC | 1)[: 2 * len(self.components)]):
            tables.append(Segment(jpeg.HUFFMAN_TABLES, bytes([number]) + _fitted_table(counts[row], codes[row])))
        size = -(-int((counts * ((codes & 0xFF) + sizes)).sum()) // 8)
        coded = write_scan(self.values, owners, codes, counts, size)
        members = []
        for at, component in enumerate(self.components):
            members += [component.name, 0x11 if at else 0]  # luma uses DC and AC table 0, and chroma uses table 1
        return [*tables, Segment(jpeg.SCAN, bytes([len(self.components), *members, 0, 63, 0]), coded.tobytes())]


def as_baseline(data: bytes, max_pixels: int) -> bytes | None:
    """The JPEG as one baseline scan, with its metadata and any trailing bytes. None if it cannot be rewritten.

    A decoder smooths a picture whose last scans are missing, so compare the two before relying on this.
    """
    try:
        return _rewritten(data, max_pixels)
    except (_Unfit, KeyError, ValueError, struct.error):  # such as a table that is absent, or a segment too short
        return None


def _rewritten(data: bytes, max_pixels: int) -> bytes:
    kept = list[Segment]()
    huffman = dict[int, np.ndarray]()
    interval = 0
    frame = b""
    coefficients = None
    for segment in segments_of(data):
        marker, payload, _ = segment
        if payload.startswith(b"MPF\0"):  # it gives the offsets of further pictures, which would move
            break
        if marker in (*jpeg.NOTES, jpeg.QUANT_TABLES):
            kept.append(segment)
        elif marker == jpeg.HUFFMAN_TABLES:
            huffman |= _decoding_tables(payload)
        elif marker == jpeg.RESTART_INTERVAL:
            (interval,) = struct.unpack(">H", payload)
        elif marker in _FRAMES and not coefficients:
            frame = payload
            coefficients = _Coefficients(payload, max_pixels)
        elif marker == jpeg.SCAN and coefficients:
            coefficients.read(segment, huffman, interval)
        elif marker == jpeg.IMAGE_END and coefficients:
            tables = _quantisation_tables(b"".join(x.payload for x in kept if x.marker == jpeg.QUANT_TABLES))
            coefficients.check_range(np.array([tables[number] for number in frame[8::3]], np.float32))
            # Factors of 16 bits are not baseline, and make a table twice as long.
            is_wide = any(len(part.payload) % 65 for part in kept if part.marker == jpeg.QUANT_TABLES)
            kept += [Segment(jpeg.EXTENDED_FRAME if is_wide else jpeg.BASELINE_FRAME, frame)]
            return data[:2] + b"".join(part.to_bytes() for part in (*kept, *coefficients.as_one_scan(), segment))
        else:
            break
    raise _Unfit


def _quantisation_tables(payload: bytes) -> dict[int, np.ndarray]:
    """A segment's quantisation tables, by number, each in zigzag order."""
    tables = {}
    while payload:
        is_wide, number = divmod(payload[0], 16)
        tables[number] = np.frombuffer(payload, ">u2" if is_wide else "u1", 64, 1)
        payload = payload[1 + tables[number].nbytes :]
    return tables


def _decoding_tables(payload: bytes) -> dict[int, np.ndarray]:
    """A segment's Huffman tables, by number, in the form that `Pass` takes."""
    tables = {}
    while payload:
        lengths = np.repeat(np.arange(1, _LONGEST_CODE + 1), list(payload[1:17]))
        symbols = np.frombuffer(payload, np.uint8, len(lengths), 17).astype(np.int64)
        spans = 1 << (_LONGEST_CODE - lengths)
        table = tables[payload[0]] = np.zeros(1 << _LONGEST_CODE, np.uint16)
        if spans.sum() > table.size:
            raise _Unfit
        table[: spans.sum()] = np.repeat((symbols << 8 | lengths).astype(np.uint16), spans)
        payload = payload[17 + len(lengths) :]
    return tables


def _fitted_table(counts: np.ndarray, codes: np.ndarray) -> bytes:
    """Builds a Huffman table for these counts, as a segment stores it. Each symbol's code and length go to `codes`."""
    symbols = sorted(np.flatnonzero(counts).tolist(), key=lambda symbol: -counts[symbol])
    lengths = _code_lengths([*counts[symbols].tolist(), 0])[:-1]  # the spare keeps the code of all 1s unused
    code = 0
    for symbol, length, before in zip(symbols, lengths, [0, *lengths], strict=False):
        code <<= length - before
        codes[symbol] = code << 8 | length
        code += 1
    return bytes([*map(lengths.count, range(1, _LONGEST_CODE + 1)), *symbols])


def _code_lengths(weights: list[int]) -> list[int]:
    """Huffman code lengths, in rising order. While any is too long, the rarest symbols are given more weight."""
    least = 0
    while True:
        trees = [(max(weight, least), [0]) for weight in weights]  # each one's weight, and its leaves' depths
        heapq.heapify(trees)
        while len(trees) > 1:
            (first, left) = heapq.heappop(trees)
            (second, right) = heapq.heappop(trees)
            heapq.heappush(trees, (first + second, [depth + 1 for depth in left + right]))
        if max(depths := trees[0][1]) <= _LONGEST_CODE:
            return sorted(depths)
        least = 2 * least or sum(weights) >> _LONGEST_CODE or 1
