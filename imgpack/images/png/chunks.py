"""Finds what our own decoder needs in a PNG file. Whatever is unusual about one is left to Pillow."""

from typing import NamedTuple

from imgpack.images.png.isal_calls import big_endian
from imgpack.kernels.arrays import Data, Room
from imgpack.kernels.checksums import crc32
from imgpack.kernels.helpers import inline, leaf
from imgpack.kernels.jit import S, U, kernel

GREY = 0
RGB = 2
PALETTE = 3
GREY_ALPHA = 4
RGBA = 6
CHANNELS = (1, 0, 3, 1, 2, 0, 4)  # of each of those
_WORDS = (b"\x89PNG", b"\r\n\x1a\n", b"IHDR", b"PLTE", b"IDAT", b"IEND", b"eXIf", b"acTL", b"tEXt", b"exif")
_SIGNATURE, _REST_OF_SIGNATURE, _IHDR, _PLTE, _IDAT, _IEND, _EXIF, _ANIMATION, _TEXT, _EXIF_KEYWORD = (
    int.from_bytes(word, "big") for word in _WORDS
)
_FIRST_CHUNK = 8  # its position
_HEADER_END = 33
_OPENING = 8  # bytes of a chunk's size and type
_CRC = 4
_MOST_BYTES = 1 << 31  # of a file or of its rows, since ISA-L counts in 32 bits


class PngFile(NamedTuple):
    width: int  # 0 if the file is refused
    height: int
    depth: int  # bits for each channel
    colour: int
    palette_at: int
    palette_size: int  # in colours
    first_piece: int  # the position of the first of the chunks that hold the compressed rows
    stream_size: int  # of all those pieces


@inline
def bytes_of(png: PngFile, pixels: int) -> int:
    return (pixels * png.depth * CHANNELS[png.colour] + 7) >> 3


@kernel
def is_usual_png(data: Data) -> bool:
    return parse_png(data).width > 0


@leaf
def parse_png(data: Data) -> PngFile:
    """Parses a PNG's chunks. The width is 0 unless it is a whole, still, upright PNG that is not interlaced."""
    refused = PngFile(0, 0, 0, 0, 0, 0, 0, 0)
    if not _HEADER_END <= len(data) < _MOST_BYTES or not _has_usual_header(data):
        return refused
    width = big_endian(data, 16)
    height = big_endian(data, 20)
    colour = S(data[25])
    palette_at = palette_bytes = first_piece = stream_size = last = 0
    at = _FIRST_CHUNK
    while at + _OPENING <= len(data):
        size = big_endian(data, at)
        kind = big_endian(data, at + 4)
        end = at + _OPENING + size
        if kind == _IEND:
            png = PngFile(width, height, S(data[24]), colour, palette_at, palette_bytes // 3, first_piece, stream_size)
            has_colours = colour != PALETTE or (0 < palette_bytes <= 3 * 256 and palette_bytes % 3 == 0)
            return png if has_colours and 0 < height < _MOST_BYTES // (bytes_of(png, width) + 1) else refused
        if end + _CRC > len(data):
            return refused
        if kind == _IDAT:  # the stream has a checksum of its own
            if first_piece and last != _IDAT:
                return refused
            first_piece = first_piece or at
            stream_size += size
        elif (last and _is_for_pillow(data, at, size, kind)) or crc32(data[at + 4 : end]) != big_endian(data, end):
            return refused
        elif kind == _PLTE and not first_piece:
            palette_at = at + _OPENING
            palette_bytes = size
        last = kind
        at = end + _CRC
    return refused


@inline
def _has_usual_header(data: Data) -> bool:
    if big_endian(data, 0) != _SIGNATURE or big_endian(data, 4) != _REST_OF_SIGNATURE:
        return False
    if big_endian(data, 8) != _HEADER_END - _FIRST_CHUNK - _OPENING - _CRC or big_endian(data, 12) != _IHDR:
        return False
    depth = S(data[24])
    colour = S(data[25])
    if colour >= len(CHANNELS) or CHANNELS[colour] == 0 or data[26] | data[27] | data[28]:  # the last is interlacing
        return False
    if depth == 8:
        return True
    if depth == 16:
        return colour != PALETTE
    return CHANNELS[colour] == 1 and 0 < depth <= 4 and depth != 3  # grey or a palette, of 1, 2 or 4 bits


@inline
def _is_for_pillow(data: Data, at: int, size: int, kind: int) -> bool:
    """Whether the chunk may turn the picture, or animate it."""
    if kind == _TEXT:
        return size > 4 and big_endian(data, at + _OPENING) == _EXIF_KEYWORD and data[at + _OPENING + 4] == 0
    return kind in (_EXIF, _ANIMATION, _IHDR)


@leaf
def join_stream(data: Data, png: PngFile, stream: Room) -> None:
    at = png.first_piece
    filled = 0
    while filled < png.stream_size:
        size = big_endian(data, at)
        for place in range(size):
            stream[U(filled + place)] = data[U(at + _OPENING + place)]
        filled += size
        at += _OPENING + size + _CRC
