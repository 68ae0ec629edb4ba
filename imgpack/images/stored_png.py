"""Uncompressed pixels as a PNG that every decoder takes and that we can view in place.

It has one IDAT chunk, no filtering, and one stored deflate block per row.
"""

import struct
import zlib

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
FIRST_PIXEL = 49
STRIPS = b"stRp"  # the type of the chunk that marks the files of `rasters/striped_png.py`
STRIPS_AT = 37  # the position of that type in the file
MAX_WIDTH = 21844  # a stored block holds 65,535 bytes


def stride(width: int) -> int:
    return 3 * width + 6


def chunk(kind: bytes, body: bytes) -> bytes:
    return b"".join((struct.pack(">I", len(body)), kind, body, struct.pack(">I", zlib.crc32(body, zlib.crc32(kind)))))


def _header(width: int, height: int) -> bytes:
    return SIGNATURE + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))


def assembled(header: bytes, stream: bytes) -> bytes:
    """Any PNG, from the bodies of its IHDR and IDAT chunks."""
    return b"".join((SIGNATURE, chunk(b"IHDR", header), chunk(b"IDAT", stream), chunk(b"IEND", b"")))


def _row_openings(width: int, height: int) -> np.ndarray:
    opening = struct.pack("<BHHB", 0, 3 * width + 1, (3 * width + 1) ^ 0xFFFF, 0)
    openings = np.tile(np.frombuffer(opening, np.uint8), (height, 1))
    openings[-1, 0] = 1  # the final block
    return openings


def encode(pixels: np.ndarray) -> bytes:
    """A PNG of H x W x 3 pixels. One wider than MAX_WIDTH is valid, but must be decoded."""
    height, width, _ = pixels.shape
    lines = np.zeros((height, 3 * width + 1), np.uint8)
    lines[:, 1:] = pixels.reshape(height, -1)
    if width > MAX_WIDTH:
        stream = zlib.compress(lines.data, 0)
    else:
        blocks = np.hstack([_row_openings(width, height)[:, :5], lines])
        stream = b"".join((b"\x78\x01", blocks.data, struct.pack(">I", zlib.adler32(lines.data))))
    return _header(width, height) + chunk(b"IDAT", stream) + chunk(b"IEND", b"")


def view(data: bytes | memoryview) -> np.ndarray | None:
    """The pixels of a PNG laid out as `encode` does it, without a copy; None for anything else."""
    if len(data) < FIRST_PIXEL or data[:8] != SIGNATURE or data[37:43] != b"IDAT\x78\x01":
        return None
    width, height = struct.unpack_from(">II", data, 16)
    if not 0 < width <= MAX_WIDTH or height < 1 or len(data) != 63 + height * stride(width):
        return None
    rows = np.frombuffer(data, np.uint8, height * stride(width), FIRST_PIXEL - 6).reshape(height, -1)
    if data[:33] != _header(width, height) or not np.array_equal(rows[:, :6], _row_openings(width, height)):
        return None
    return rows[:, 6:].reshape(height, width, 3)
