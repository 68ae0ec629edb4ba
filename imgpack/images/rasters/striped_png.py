"""Stores a large mask as a valid PNG whose strips of rows can be decompressed separately.

The rows are not filtered. Each strip has its own IDAT chunk, and its compressed bytes never refer to an earlier strip.
A private chunk right after the header gives the number of rows in a strip.
"""

import struct
import zlib
from collections.abc import Sequence

import numpy as np
from isal import isal_zlib

from imgpack.errors import ImageError
from imgpack.images.decode import Buffer, decoding
from imgpack.images.rasters.base import Raster, Region, check_values
from imgpack.images.stored_png import SIGNATURE, STRIPS, STRIPS_AT, chunk

_ROWS = 32
_GREY = 0
_PALETTE = 3
_FRAMING = 12  # bytes around a chunk's data: length, type and checksum


def is_striped_png(head: Buffer) -> bool:
    return head[: len(SIGNATURE)] == SIGNATURE and head[STRIPS_AT : STRIPS_AT + 4] == STRIPS


def as_striped_png(values: np.ndarray, palette: np.ndarray | None) -> bytes:
    """Encodes a height x width array of uint8 or uint16."""
    height, width = values.shape
    has_palette = palette is not None and values.dtype == np.uint8
    header = struct.pack(">IIBBBBB", width, height, 8 * values.itemsize, _PALETTE if has_palette else _GREY, 0, 0, 0)
    chunks = [SIGNATURE, chunk(b"IHDR", header), chunk(STRIPS, struct.pack(">I", _ROWS))]
    if palette is not None and has_palette:
        chunks.append(chunk(b"PLTE", palette.tobytes().ljust(3 * 256, b"\0")))
    deflater = zlib.compressobj()
    for top in range(0, height, _ROWS):
        rows = np.ascontiguousarray(values[top : top + _ROWS], values.dtype.newbyteorder(">")).view(np.uint8)
        lines = np.pad(rows, ((0, 0), (1, 0)))
        ending = zlib.Z_FULL_FLUSH if top + _ROWS < height else zlib.Z_FINISH
        chunks.append(chunk(b"IDAT", deflater.compress(lines.data) + deflater.flush(ending)))
    return b"".join([*chunks, chunk(b"IEND", b"")])


class StripedPng(Raster):
    """Reads a file from `as_striped_png`, decompressing only the strips that a region touches."""

    count = 1

    def __init__(self, data: Buffer, max_pixels: int) -> None:
        self.memory = len(data)
        self.max_pixels = max_pixels
        self._strips: list[memoryview] = []  # each includes its chunk's type and checksum
        with decoding():
            width, height, depth = struct.unpack_from(">IIB", data, 16)
            (self._rows,) = struct.unpack_from(">I", data, STRIPS_AT + 4)
            self.size = width, height
            self._type = np.dtype(f">u{depth // 8}")
            self._find_chunks(memoryview(data))
            if len(self._strips) != -(-height // self._rows):
                raise ImageError("the PNG is truncated")

    def _find_chunks(self, data: memoryview) -> None:
        at = len(SIGNATURE)
        while at < len(data):
            size, kind = struct.unpack_from(">I4s", data, at)
            if kind == b"IDAT":
                self._strips.append(data[at + 4 : at + _FRAMING + size])
            elif kind == b"PLTE":
                self.palette = np.frombuffer(data, np.uint8, size, at + 8).reshape(-1, 3)
            at += _FRAMING + size

    def read(self, region: Region, bands: Sequence[int] | None = None) -> np.ndarray:
        numbers = range(region.top // self._rows, -(-region.bottom // self._rows))
        check_values((self.size[0], len(numbers) * self._rows), 1, self.max_pixels)
        with decoding():
            strips = []
            for number in numbers:
                in_strip = region.moved(0, -number * self._rows)
                in_strip = in_strip._replace(top=max(in_strip.top, 0))
                strips.append(in_strip.of(self._strip(number)))
            return np.concatenate(strips, dtype=self._type.newbyteorder("="))[None]

    def _strip(self, number: int) -> np.ndarray:
        strip = self._strips[number]
        if isal_zlib.crc32(strip[:-4]) != int.from_bytes(strip[-4:], "big"):
            raise ImageError("the PNG fails its checksum")
        width, height = self.size
        rows = min(self._rows, height - number * self._rows)
        stride = 1 + width * self._type.itemsize
        stream = strip[4 if number else 6 : -4]  # the first strip starts with zlib's two-byte header
        lines = isal_zlib.decompressobj(-zlib.MAX_WBITS).decompress(stream, rows * stride)
        if any(lines[::stride]):
            raise ImageError("its rows are not stored as its header says")
        return np.ndarray((rows, width), self._type, lines, 1, (stride, self._type.itemsize))
