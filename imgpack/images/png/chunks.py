"""Finds what our own decoder needs in a PNG file. Whatever is unusual about one is left to Pillow."""

import struct
import zlib
from typing import NamedTuple

from imgpack.images.stored_png import SIGNATURE

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
_DEPTHS = {GREY: (1, 2, 4, 8, 16), RGB: (8, 16), PALETTE: (1, 2, 4, 8), GREY_ALPHA: (8, 16), RGBA: (8, 16)}
_OPENING = struct.Struct(">I4s")  # a chunk's size and type
_HEADER = struct.Struct(">8sI4sIIBBBBB")  # the signature, and the first chunk
_CRC = 4
_LEFT_TO_PILLOW = (b"eXIf", b"acTL", b"IHDR")  # it may be turned, or animated
_EXIF_AS_TEXT = b"tEXtexif\0"  # a type, and a keyword


class PngFile(NamedTuple):
    width: int
    height: int
    depth: int  # bits for each channel
    colour: int
    palette: bytes
    stream: bytes  # of filtered rows, compressed

    def bytes_of(self, pixels: int) -> int:
        return -(-pixels * self.depth * CHANNELS[self.colour] // 8)

    @property
    def row_bytes(self) -> int:
        return self.bytes_of(self.width)

    @property
    def pixel_bytes(self) -> int:
        """How far to the left the filters look."""
        return max(self.depth * CHANNELS[self.colour] // 8, 1)


def parse_png(data: bytes | memoryview) -> PngFile | None:
    """None unless it is a whole, still, upright PNG that is not interlaced."""
    if len(data) < _HEADER.size:
        return None
    *start, width, height, depth, colour, compression, filtering, interlacing = _HEADER.unpack_from(data)
    if start != [SIGNATURE, 13, b"IHDR"] or depth not in _DEPTHS.get(colour, ()) or not width * height:
        return None
    if compression or filtering or interlacing:
        return None
    view, at, last = memoryview(data), len(SIGNATURE), b""
    palette, pieces = b"", list[memoryview]()
    while at + _OPENING.size <= len(view):
        size, kind = _OPENING.unpack_from(view, at)
        end = at + _OPENING.size + size
        if kind == b"IEND":
            has_colours = colour != PALETTE or (0 < len(palette) <= 3 * 256 and len(palette) % 3 == 0)
            return PngFile(width, height, depth, colour, palette, b"".join(pieces)) if has_colours else None
        if kind == b"IDAT" and (last == kind or not pieces):  # the stream has a checksum of its own
            pieces.append(view[end - size : end])
        elif (
            kind == b"IDAT"
            or (last and kind in _LEFT_TO_PILLOW)
            or view[at + 4 : at + 4 + len(_EXIF_AS_TEXT)] == _EXIF_AS_TEXT
            or zlib.crc32(view[at + 4 : end]).to_bytes(_CRC, "big") != view[end : end + _CRC]
        ):
            return None
        elif kind == b"PLTE" and not pieces:
            palette = bytes(view[end - size : end])
        at, last = end + _CRC, kind
    return None
