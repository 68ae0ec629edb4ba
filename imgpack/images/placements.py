"""A placement is an ROI of a stored image, or a part of that ROI, and the rectangle of an output image that it fills.

Scaling, flipping, cropping, padding and a mosaic's tiles are all expressed as placements. So only the visible pixels
are decoded, and each is written once.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from imgpack.images.facts import FACTS, Decoder
from imgpack.images.orientation import MIRRORED
from imgpack.images.regions import BOX
from imgpack.images.resize.rois import AXIS, SPOT
from imgpack.kernels.arrays import Flags, Holding, Pairs
from imgpack.kernels.helpers import inline, leaf
from imgpack.kernels.jit import kernel
from imgpack.kernels.making import empty

_MOST_SCALE = 8  # the largest factor by which libjpeg-turbo's DCT scaling can shrink
_LEAST_SCALED_SIDE = 16  # libjpeg-turbo infers the scale from the output size, which is ambiguous below this
_JPEG = int(Decoder.JPEG)
_Rois = Annotated[np.ndarray, Holding(AXIS, 2)]
_Facts = Annotated[np.ndarray, Holding(FACTS)]
_PairsByCell = Annotated[np.ndarray, Holding(np.int64, 3)]


class Cells(NamedTuple):
    """Divides N output images into T rectangles each. A cell shows part of one source image, and padding beyond it."""

    partners: Pairs  # N x T: each cell's source image
    corners: _PairsByCell  # N x T x 2: where each cell starts in its resized source image
    extents: _PairsByCell  # N x T x 2: each cell's width and height
    places: _PairsByCell  # N x T x 2: where each cell starts in the output image

    @classmethod
    def single(cls, corners: np.ndarray, sizes: np.ndarray) -> "Cells":
        """Makes each output image a single cell, which shows the source image with the same row."""
        corners, sizes = (np.ascontiguousarray(pairs, np.int64)[:, None] for pairs in (corners, sizes))
        return cls(np.arange(len(sizes))[:, None], corners, sizes, np.zeros_like(sizes))


class Placements(NamedTuple):
    """A table with one placement for each cell."""

    spots: Annotated[np.ndarray, Holding(SPOT)]
    rois: _Rois  # in the stored image's orientation, and at the decoder's scale
    boxes: Annotated[np.ndarray, Holding(BOX)]  # the region to decode, which is empty if nothing is visible


def place(
    rois: np.ndarray, sizes: np.ndarray, cubic: np.ndarray, facts: np.ndarray, cells: Cells, dct_scaling: bool
) -> Placements:
    """Computes each cell's placement.

    `rois`, `sizes`, `cubic` and `facts` have a row for each source image. The ROI is on the upright image, and `sizes`
    is what the ROI is resized to.
    """
    count = cells.partners.size
    placements = Placements(np.empty(count, SPOT), np.empty((count, 2), AXIS), np.empty(count, BOX))
    sources = np.ascontiguousarray(rois), np.ascontiguousarray(sizes, np.int64), cubic, facts
    locate(*sources, cells, dct_scaling, placements)
    return placements


@kernel
def locate(
    rois: _Rois, sizes: Pairs, cubic: Flags, facts: _Facts, cells: Cells, dct_scaling: bool, out: Placements
) -> None:
    per_image = cells.partners.shape[1]
    skips = empty(np.int64, (2,))
    counts = empty(np.int64, (2,))
    for row in range(len(out.spots)):
        image = row // per_image
        cell = row % per_image
        source = cells.partners[image, cell]
        spot = out.spots[row]
        box = out.boxes[row]
        corner = cells.corners[image, cell]
        extent = cells.extents[image, cell]
        start = cells.places[image, cell]
        for axis in range(2):
            skips[axis] = min(max(corner[axis], 0), sizes[source, axis])
            counts[axis] = max(min(corner[axis] + extent[axis], sizes[source, axis]) - skips[axis], 0)
        is_visible = counts[0] > 0 and counts[1] > 0
        spot.source = source
        spot.cubic = cubic[source]
        spot.turned = facts[source].orientation > 4  # EXIF orientations 5 to 8 swap the axes
        spot.cell_left = start[0]
        spot.cell_top = start[1]
        spot.cell_width = extent[0]
        spot.cell_height = extent[1]
        if is_visible:
            spot.left = start[0] + (skips[0] - corner[0])
            spot.top = start[1] + (skips[1] - corner[1])
            spot.width, spot.height = counts[0], counts[1]
        else:
            spot.left, spot.top = start[0], start[1]
            spot.width = spot.height = 0
        spot.skip_x, spot.skip_y = skips[0], skips[1]
        spot.roi_width = sizes[source, 0]
        spot.roi_height = sizes[source, 1]
        is_scalable = dct_scaling and facts[source].decoder == _JPEG
        box.scale = _scale_of(rois[source], sizes[source]) if is_scalable else 1
        for axis in range(2):
            stored_axis = axis ^ int(spot.turned)
            length = facts[source].height if axis else facts[source].width
            stored = out.rois[row, stored_axis]
            _as_stored(rois[source, axis], length, MIRRORED[facts[source].orientation, axis], box.scale, stored)
            low, high = _needed(stored, sizes[source, axis], skips[axis], counts[axis], cubic[source])
            low = min(low * box.scale, length) if is_visible else 0
            high = min(high * box.scale, length) if is_visible else 0
            if stored_axis:
                box.top, box.bottom = low, high
            else:
                box.left, box.right = low, high


@inline
def _scale_of(roi: np.ndarray, size: np.ndarray) -> int:
    """Returns the largest DCT scaling factor that leaves the crop at least twice the size of the output."""
    excess = np.inf
    for axis in range(2):
        excess = min(excess, abs(roi[axis].end - roi[axis].start) / max(2 * size[axis], _LEAST_SCALED_SIDE))
    scale = 1
    while scale < _MOST_SCALE and 2 * scale <= excess:
        scale *= 2
    return scale


@leaf
def _as_stored(upright: Any, length: int, is_mirrored: bool, scale: int, out: Any) -> None:
    """Maps one axis of an ROI from the upright image to the stored image, at the decoder's scale."""
    start = upright.start
    end = upright.end
    low = upright.low
    high = upright.high
    if is_mirrored:
        start, end = length - start, length - end
        low, high = length - high, length - low
    out.start, out.end = start / scale, end / scale
    out.low = math.floor(low / scale)
    out.high = math.ceil(high / scale)


@leaf
def _needed(axis: Any, size: int, skip: int, count: int, cubic: bool) -> tuple[int, int]:
    """Returns the range of source pixels that the filter reads for `count` of `size` outputs, from output `skip` on."""
    step = (axis.end - axis.start) / size
    start = axis.start + skip * step
    end = axis.end - (size - skip - count) * step
    support = max(abs(step), 1.0) * (2 if cubic else 1)
    low = max(math.floor(min(start, end) - support), int(axis.low))
    return low, min(math.ceil(max(start, end) + support), int(axis.high))
