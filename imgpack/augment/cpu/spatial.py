"""Kernels that move the pixels of uint8 images."""

from typing import Annotated, Any

import numpy as np

from imgpack.images.padding import padded_source
from imgpack.images.placements import Cells
from imgpack.images.planar import Planar, image_at
from imgpack.images.resize.filters import Patch, resize_roi
from imgpack.images.resize.rois import AXIS, SPOT
from imgpack.kernels.arrays import Flags, Holding, Pairs, Room
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import U, kernel
from imgpack.kernels.making import chosen, empty, shaped

_Matrices = Annotated[np.ndarray, Holding(np.float64, 3)]
_Rois = Annotated[np.ndarray, Holding(AXIS, 2)]
_Spots = Annotated[np.ndarray, Holding(SPOT)]


@kernel
def copy_cells(images: Planar, cells: Cells, mode: int, fill: Room, out: Planar) -> None:
    """A cell whose partner is -1 is all fill."""
    for i in range(len(out.starts)):
        for cell in range(cells.partners.shape[1]):
            partner = cells.partners[i, cell]
            image = image_at(images, max(partner, 0))
            place = cells.places[i, cell]
            extent = cells.extents[i, cell]
            _copy_cell(image, partner >= 0, cells.corners[i, cell], place, extent, mode, fill, image_at(out, i))


@leaf
def _copy_cell(
    image: np.ndarray, shows: bool, corner: Any, place: Any, extent: Any, mode: int, fill: np.ndarray, out: np.ndarray
) -> None:
    _, rows, columns = image.shape
    left = corner[0]
    width = extent[0]
    start = min(max(-left, 0), width)
    stop = max(min(columns - left, width), start)
    for channel in range(3):
        for y in range(extent[1]):
            row = padded_source(corner[1] + y, rows, mode) if shows else -1
            target = out[channel, place[1] + y, place[0] :]
            value = fill[channel]
            if row < 0:
                for x in range(width):
                    target[x] = value
                continue
            source = image[channel, row]
            for x in range(start, stop):
                target[U(x)] = source[U(left + x)]
            for k in range(width - (stop - start)):
                x = k if k < start else k + stop - start
                column = padded_source(left + x, columns, mode)
                target[x] = value if column < 0 else source[column]


@kernel
def resize(images: Planar, rois: _Rois, cubic: Flags, spots: _Spots, out: Planar) -> None:
    """`spots` is one record of zeros, to work in."""
    spot = spots[0]
    for i in range(len(out.starts)):
        image = image_at(images, i)
        target = image_at(out, i)
        _, rows, columns = image.shape
        _, height, width = target.shape
        if _is_a_crop(rois[i, 0], width, columns) and _is_a_crop(rois[i, 1], height, rows):
            _crop(image, rois[i], target)
            continue
        spot.width = spot.roi_width = width
        spot.height = spot.roi_height = height
        spot.cubic = cubic[i]
        resize_roi(_interleaved(image), Patch(0, 0, columns, rows, 3 * columns, 0), rois[i], spot, target)


@inline
def _is_a_crop(axis: Any, size: int, length: int) -> bool:
    """Whether each output is just one pixel, which any filter leaves as it is."""
    first = min(axis.start, axis.end)
    last = max(axis.start, axis.end)
    return first == int(first) and last == first + size and max(axis.low, 0) <= first and last <= min(axis.high, length)


@leaf
def _crop(image: np.ndarray, roi: np.ndarray, out: np.ndarray) -> None:
    _, height, width = out.shape
    left, top = int(roi[0].start), int(roi[1].start)
    for channel in range(3):
        for y in range(height):
            source = image[channel, top + y if roi[1].end > top else top - 1 - y]
            target = out[channel, y]
            if roi[0].end > left:
                for x in range(width):
                    target[x] = source[U(left + x)]
            else:
                for x in range(width):
                    target[x] = source[U(left - 1 - x)]


@helper
def _interleaved(image: np.ndarray) -> np.ndarray:
    """Its RGB rows, end to end, as the resize takes them."""
    planes = shaped(image, (3, image.size // 3))
    out = empty(np.uint8, (image.size,))
    for k in range(planes.shape[1]):
        out[3 * k] = planes[0, k]
        out[3 * k + 1] = planes[1, k]
        out[3 * k + 2] = planes[2, k]
    return out


@kernel
def erase(images: Planar, corners: Pairs, extents: Pairs, active: Flags, fill: Room) -> None:
    for i in chosen(active):
        image = image_at(images, i)
        _, height, width = image.shape
        for channel in range(3):
            for y in range(max(corners[i, 1], 0), min(corners[i, 1] + extents[i, 1], height)):
                for x in range(max(corners[i, 0], 0), min(corners[i, 0] + extents[i, 0], width)):
                    image[channel, y, U(x)] = fill[channel]


@kernel
def affine(images: Planar, matrices: _Matrices, active: Flags, bilinear: bool, fill: Room, out: Planar) -> None:
    """`out` may be `images` itself. A matrix takes an output position to its source; a pixel's centre is at +0.5."""
    is_in_place = images.data.ctypes.data == out.data.ctypes.data
    for i in range(len(out.starts)):
        image = image_at(images, i)
        target = image_at(out, i)
        if active[i]:
            _affine_one(image, matrices[i], bilinear, fill, target)
        elif not is_in_place:
            source = shaped(image, (target.size,))
            copy = shaped(target, (target.size,))
            for k in range(copy.size):
                copy[k] = source[k]


@helper
def _affine_one(image: np.ndarray, matrix: np.ndarray, bilinear: bool, fill: np.ndarray, out: np.ndarray) -> None:
    _, rows, columns = image.shape
    _, height, width = out.shape
    # A frame of fill lets every position be clamped instead of tested. Three channels share a word, in
    # 20 bits each: 8 for the value, and 10 for a position's fraction that weighs it.
    pitch = columns + 3
    colour = U(fill[0]) | U(fill[1]) << U(20) | U(fill[2]) << U(40)
    framed = empty(U, ((rows + 3) * pitch,))
    for at in range(framed.size):
        framed[at] = colour
    for y in range(rows):
        line = framed[(y + 1) * pitch + 1 :]
        for x in range(columns):
            line[x] = U(image[0, y, x]) | U(image[1, y, x]) << U(20) | U(image[2, y, x]) << U(40)
    words = empty(U, (width,))
    origin = 0.5 if bilinear else 1.0
    lanes = U(1 | 1 << 20 | 1 << 40)
    for y in range(height):
        u0 = matrix[0, 0] * 0.5 + matrix[0, 1] * (y + 0.5) + matrix[0, 2] + origin
        v0 = matrix[1, 0] * 0.5 + matrix[1, 1] * (y + 0.5) + matrix[1, 2] + origin
        for x in range(width):
            u = U(int(min(max(u0 + matrix[0, 0] * x, 0.0), columns + 1.0) * 1024))
            v = U(int(min(max(v0 + matrix[1, 0] * x, 0.0), rows + 1.0) * 1024))
            at = (v >> U(10)) * U(pitch) + (u >> U(10))
            if bilinear:
                right = u & U(1023)
                down = v & U(1023)
                both = right * down >> U(10)
                total = framed[at] * (U(1024) - right - down + both) + framed[at + U(1)] * (right - both)
                total += framed[at + U(pitch)] * (down - both) + framed[at + U(pitch + 1)] * both
                words[x] = (total + lanes * U(512)) >> U(10)
            else:
                words[x] = framed[at]
        for channel in range(3):
            for x in range(width):
                out[channel, y, x] = np.uint8(words[x] >> U(20 * channel) & U(255))
