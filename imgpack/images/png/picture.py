"""Decodes a box of a PNG to the RGB that `decode_image` gives. Nothing below it or to its right is unfiltered."""

import numpy as np

from imgpack.images.decode import Buffer, as_array
from imgpack.images.png.chunks import CHANNELS, GREY, PALETTE, RGB, PngFile, bytes_of, parse_png
from imgpack.images.png.rows import packed_number, png_work, stride_of, unfiltered
from imgpack.images.regions import Box
from imgpack.images.resize.filters import Patch
from imgpack.kernels.arrays import Data, Room
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import S, U, kernel
from imgpack.kernels.making import empty

_SPARE = 64  # bytes after the last pixel, for vector loads


def decode_png(data: Buffer, box: Box, size: tuple[int, int], is_proven: bool) -> tuple[np.ndarray, Patch] | None:
    """As `decode_png_box`, with None for a file that it refuses. The pixels last until this thread's next call."""
    pixels, patch = decode_one_png(as_array(data), box, *size, is_proven, png_work(size[0] * size[1]))
    return (as_array(pixels.data), patch) if len(pixels) else None


@kernel
def decode_one_png(data: Data, box: Box, width: int, height: int, is_proven: bool, work: Room) -> tuple[Room, Patch]:
    return decode_png_box(data, box, width, height, is_proven, work)


@helper
def decode_png_box(data: Data, box: Box, width: int, height: int, is_proven: bool, work: Room) -> tuple[Room, Patch]:
    """The array is empty unless the file is a sound and usual PNG of that size. It lies in `work` if it fits there.

    Inflating stops at the box's last row if the file `is_proven` whole. Otherwise it goes on to the checksum.
    """
    png = parse_png(data)
    across = box.right - box.left
    down = box.bottom - box.top
    patch = Patch(box.left, box.top, across, down, 3 * across, 0)
    is_inside = 0 <= box.left < box.right <= width and 0 <= box.top < box.bottom <= height
    if png.width != width or png.height != height or not is_inside:
        return work[:0], patch
    is_rgb = png.colour == RGB and png.depth == 8
    size = 0 if is_rgb else 3 * across * down + _SPARE
    rows = unfiltered(data, png, box.top, box.right, box.bottom, is_proven, work[: max(len(work) - size, 0)])
    if len(rows) == 0:
        return rows, patch
    if is_rgb:
        return rows, Patch(box.left, box.top, across, down, stride_of(png), box.top * stride_of(png) + 3 * box.left)
    pixels = work[len(work) - size :] if size <= len(work) else empty(np.uint8, (size,))
    for y in range(down):
        row = rows[(box.top + y) * stride_of(png) :]
        _row_to_rgb(data, png, row, box.left, across, pixels[3 * across * y :])
    return pixels, patch


@leaf
def _row_to_rgb(data: Data, png: PngFile, row: Room, left: int, width: int, out: Room) -> None:
    if png.colour == PALETTE:
        for x in range(width):
            number = packed_number(row, left + x, png.depth)
            for channel in range(3):
                is_listed = number < png.palette_size
                out[U(3 * x + channel)] = data[U(png.palette_at + 3 * number + channel)] if is_listed else 0
    elif png.colour == GREY and png.depth < 8:
        spread = 255 // ((1 << png.depth) - 1)
        for x in range(width):
            _put_grey(out, x, spread * packed_number(row, left + x, png.depth))
    elif png.colour == GREY and png.depth == 16:  # which is rounded, where Pillow takes other kinds' high bytes
        for x in range(width):
            _put_grey(out, x, ((S(row[U(2 * (left + x))]) << 8 | S(row[U(2 * (left + x) + 1)])) + 128) // 257)
    elif png.colour == GREY:
        for x in range(width):
            _put_grey(out, x, S(row[U(left + x)]))
    else:
        step = bytes_of(png, 1)
        spacing = png.depth // 8 if CHANNELS[png.colour] > 2 else 0
        for x in range(width):
            for channel in range(3):
                out[U(3 * x + channel)] = row[U((left + x) * step + channel * spacing)]


@inline
def _put_grey(out: Room, x: int, grey: int) -> None:
    for channel in range(3):
        out[U(3 * x + channel)] = grey
