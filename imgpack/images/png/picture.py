"""Decodes a box of a PNG to the RGB that `decode_image` gives. Nothing below it or to its right is unfiltered."""

from typing import Annotated

import numpy as np

from imgpack.images.decode import Buffer, as_array
from imgpack.images.png.chunks import CHANNELS, GREY, PALETTE, RGB, PngFile, parse_png
from imgpack.images.png.rows import Rows, room_for_rows, unfiltered
from imgpack.images.regions import Box
from imgpack.images.resize.filters import Patch
from imgpack.images.scratch import scratch
from imgpack.images.tones import to_8_bits
from imgpack.kernels.arrays import Holding, Room
from imgpack.kernels.jit import U, kernel

_Colours = Annotated[np.ndarray, Holding(np.uint8, 2)]  # 256 x 3


def decode_png(data: Buffer, box: Box, size: tuple[int, int], is_proven: bool) -> tuple[np.ndarray, Patch] | None:
    """The pixels last until this thread's next call. None if it is not a sound and usual PNG of that size.

    Inflating stops at the box's last row if the file `is_proven` whole. Otherwise it goes on to the checksum.
    """
    png = parse_png(data)
    if png is None or (png.width, png.height) != size:
        return None
    left, top, right, bottom, _ = box.tolist()
    width, height = right - left, bottom - top
    last_row, last_byte = bottom if is_proven else png.height, png.bytes_of(right)
    rows = unfiltered(png, last_row, last_byte, scratch("rows", room_for_rows(last_row, last_byte)))
    if rows is None:
        return None
    rows = rows[top:bottom]
    if (png.colour, png.depth) == (RGB, 8):
        return as_array(rows.data), Patch(left, top, width, height, rows.shape[1], 3 * left)
    pixels = scratch("pixels", 3 * width * height)
    if (png.colour, png.depth) == (GREY, 16):  # which is rounded, where Pillow takes other kinds' high bytes
        grey = np.array(to_8_bits(rows[:, 2 * left : 2 * right].view(">u2"), 16, None))
        pick_channels(grey, 0, width, 1, 0, pixels)
    elif png.colour in (GREY, PALETTE):
        look_up(rows, left, width, png.depth, _colours(png), pixels)
    else:
        pick_channels(rows, left, width, png.pixel_bytes, png.depth // 8 if CHANNELS[png.colour] > 2 else 0, pixels)
    return as_array(pixels.data), Patch(left, top, width, height, 3 * width, 0)


def _colours(png: PngFile) -> np.ndarray:
    if png.colour == PALETTE:
        return np.frombuffer(bytearray(png.palette.ljust(3 * 256, b"\0")), np.uint8).reshape(256, 3)
    return (np.arange(256) * (255 // (2**png.depth - 1))).astype(np.uint8).repeat(3).reshape(256, 3)


@kernel
def look_up(rows: Rows, left: int, width: int, depth: int, colours: _Colours, out: Room) -> None:
    for y in range(len(rows)):
        for x in range(width):
            bit, to = (left + x) * depth, 3 * (y * width + x)
            number = rows[y, U(bit >> 3)] >> (8 - depth - (bit & 7)) & ((1 << depth) - 1)
            for channel in range(3):
                out[U(to + channel)] = colours[U(number), channel]


@kernel
def pick_channels(rows: Rows, left: int, width: int, step: int, spacing: int, out: Room) -> None:
    """Three bytes that are `spacing` apart, from the start of each pixel of `step` bytes."""
    for y in range(len(rows)):
        for x in range(width):
            at, to = (left + x) * step, 3 * (y * width + x)
            for channel in range(3):
                out[U(to + channel)] = rows[y, U(at + channel * spacing)]
