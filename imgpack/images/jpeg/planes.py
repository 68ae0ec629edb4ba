"""The planes of Y, Cb and Cr samples that the direct decoder fills, and their way to RGB."""

from typing import NamedTuple

import numpy as np

from imgpack.images.jpeg.arithmetic import convert_16
from imgpack.images.jpeg.header import Header, mcu_grid
from imgpack.images.regions import Box
from imgpack.kernels.helpers import leaf

ROW_MARGIN = 40  # bytes after each row of a plane, for reads 16 at a time and upsampling's extra samples


class Area(NamedTuple):
    """The MCUs that a box needs, and how their samples lie in the planes."""

    left: int
    top: int
    right: int
    bottom: int
    luma_side: int  # the samples that a block becomes, each way
    chroma_side: int
    across: int  # pixels for each chroma sample
    down: int
    pitch: int  # bytes from one row of a plane to the next
    plane_size: int


@leaf
def area_around(box: Box, header: Header) -> Area:
    luma_side = chroma_side = 8 // box.scale
    across, down = header.across, header.down
    if box.scale > 1 and down == 2:  # libjpeg then shrinks chroma by less, in place of upsampling it
        chroma_side = 2 * luma_side
        across = 1
        down = 1
    columns, rows = mcu_grid(header)
    mcu_width, mcu_height = 8 * header.across, 8 * header.down
    x_margin = 2 * box.scale * (across - 1)  # upsampling reads the next chroma sample
    y_margin = 2 * (down - 1)
    left = max(box.left - x_margin, 0) // mcu_width
    top = max(box.top - y_margin, 0) // mcu_height
    right = min((box.right + x_margin - 1) // mcu_width + 1, columns)
    bottom = min((box.bottom + y_margin - 1) // mcu_height + 1, rows)
    pitch = luma_side * header.across * (right - left) + ROW_MARGIN
    plane_size = pitch * luma_side * header.down * (bottom - top)
    return Area(left, top, right, bottom, luma_side, chroma_side, across, down, pitch, plane_size)


@leaf
def to_rgb(planes: np.ndarray, header: Header, area: Area, box: Box, sums: np.ndarray, out: np.ndarray) -> None:
    """`sums` has room for a row."""
    left, top = box.left // box.scale, box.top // box.scale
    right = -(-box.right // box.scale)
    bottom = -(-box.bottom // box.scale)
    origin = area.luma_side * (header.down * area.top * area.pitch + header.across * area.left)
    chroma_origin = area.chroma_side * (area.top * area.pitch + area.left)
    first, last = left // 2, (right - 1) // 2  # of the chroma samples, where they are upsampled
    is_at_edge = last == (header.width - 1) // (2 * box.scale)
    upsampled = 3 * area.plane_size  # two rows after the planes, for Cb and Cr
    for at in range(upsampled, upsampled + 2 * area.pitch):
        planes[at] = 128  # no colour, which is how they stay for grey
    for y in range(top, bottom):
        luma = y * area.pitch + left - origin
        blue = luma + area.plane_size
        red = luma + 2 * area.plane_size
        if area.across == 2:
            near_y = far_y = y // area.down
            if area.down == 2:
                far_y = min(max(near_y + (1 if y & 1 else -1), 0), (header.height - 1) // 2)
            for plane in range(2):
                start = (plane + 1) * area.plane_size + first - chroma_origin
                near = start + near_y * area.pitch
                far = start + far_y * area.pitch
                _blend_rows(planes, near, far, last - first + 1, first == 0, is_at_edge, sums)
                _double_row(sums, last - first + 1, area.down, planes[upsampled + plane * area.pitch :])
        if area.across == 2 or header.components == 1:
            blue = upsampled + (left & 1)
            red = blue + area.pitch
        for x in range(0, right - left, 16):
            convert_16(planes, luma + x, blue + x, red + x, out, 3 * ((y - top) * (right - left) + x))


@leaf
def _blend_rows(
    planes: np.ndarray, near: int, far: int, count: int, is_first: bool, is_last: bool, sums: np.ndarray
) -> None:
    """libjpeg's "fancy" upsampling weighs the nearest sample 3 to 1. This is its pass down."""
    near_row = planes[near:]
    far_row = planes[far:]
    for i in range(count):
        sums[i + 1] = np.uint16(3) * near_row[i] + far_row[i]
    # The sample on each side, or at the image's edge the last one again.
    sums[0] = sums[1] if is_first else 3 * planes[near - 1] + planes[far - 1]
    sums[count + 1] = sums[count] if is_last else 3 * near_row[count] + far_row[count]


@leaf
def _double_row(sums: np.ndarray, count: int, down: int, target: np.ndarray) -> None:
    even = np.uint16(8 if down == 2 else 4)  # libjpeg rounds even and odd pixels differently
    odd = np.uint16(7 if down == 2 else 8)
    for i in range(count):
        middle = np.uint16(3 * sums[i + 1])
        target[2 * i] = np.uint16(middle + sums[i] + even) >> 4
        target[2 * i + 1] = np.uint16(middle + sums[i + 2] + odd) >> 4
