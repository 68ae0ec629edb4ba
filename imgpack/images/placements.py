"""A placement is an ROI on a stored picture, or a part of one, and the rectangle of an output image that it fills.

Scaling, flipping, cropping, padding and a mosaic's tiles all come down to placements. So only what shows is decoded,
and it is written once.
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

_MOST_SCALE = 8  # that libjpeg-turbo's transform can shrink by
_LEAST_SCALED_SIDE = 16  # libjpeg-turbo infers the scale from the output size, ambiguously below this
_JPEG = int(Decoder.JPEG)
_Rois = Annotated[np.ndarray, Holding(AXIS, 2)]
_Facts = Annotated[np.ndarray, Holding(FACTS)]
_PairsByCell = Annotated[np.ndarray, Holding(np.int64, 3)]


class Cells(NamedTuple):
    """N images, each divided into T rectangles that show a part of one picture each, and fill where it ends."""

    partners: Pairs  # N x T: the pictures
    corners: _PairsByCell  # N x T x 2: where each cell starts in its picture
    extents: _PairsByCell
    places: _PairsByCell  # where it starts in the image

    @classmethod
    def single(cls, corners: np.ndarray, sizes: np.ndarray) -> "Cells":
        """Each image is one cell, of its own picture."""
        corners, sizes = (np.ascontiguousarray(pairs, np.int64)[:, None] for pairs in (corners, sizes))
        return cls(np.arange(len(sizes))[:, None], corners, sizes, np.zeros_like(sizes))


class Placements(NamedTuple):
    """A row for each cell."""

    spots: Annotated[np.ndarray, Holding(SPOT)]
    rois: _Rois  # on the stored picture, at the decoder's scale
    boxes: Annotated[np.ndarray, Holding(BOX)]  # what to decode; empty if nothing shows


def place(
    rois: np.ndarray, sizes: np.ndarray, cubic: np.ndarray, facts: np.ndarray, cells: Cells, dct_scaling: bool
) -> Placements:
    """Each source has an ROI on its upright picture, a size that the ROI fills, a filter and its facts."""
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
        shows = counts[0] > 0 and counts[1] > 0
        spot.source = source
        spot.cubic = cubic[source]
        spot.turned = facts[source].orientation > 4
        spot.cell_left = start[0]
        spot.cell_top = start[1]
        spot.cell_width = extent[0]
        spot.cell_height = extent[1]
        spot.left = start[0] + (skips[0] - corner[0]) * shows
        spot.top = start[1] + (skips[1] - corner[1]) * shows
        spot.width, spot.height = counts[0] * shows, counts[1] * shows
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
            low = min(low * box.scale, length) * shows
            high = min(high * box.scale, length) * shows
            if stored_axis:
                box.top, box.bottom = low, high
            else:
                box.left, box.right = low, high


@inline
def _scale_of(roi: np.ndarray, size: np.ndarray) -> int:
    """A picture is shrunk while its crop stays twice the output's size."""
    excess = np.inf
    for axis in range(2):
        excess = min(excess, abs(roi[axis].end - roi[axis].start) / max(2 * size[axis], _LEAST_SCALED_SIDE))
    scale = 1
    while scale < _MOST_SCALE and 2 * scale <= excess:
        scale *= 2
    return scale


@leaf
def _as_stored(upright: Any, length: int, is_mirrored: bool, scale: int, out: Any) -> None:
    start = upright.start
    end = upright.end
    low = upright.low
    high = upright.high
    if is_mirrored:
        start, end, low, high = length - start, length - end, length - high, length - low
    out.start, out.end = start / scale, end / scale
    out.low = math.floor(low / scale)
    out.high = math.ceil(high / scale)


@leaf
def _needed(axis: Any, size: int, skip: int, count: int, cubic: bool) -> tuple[int, int]:
    """The range of pixels that the filter reads for `count` of the `size` outputs, after the first `skip`."""
    step = (axis.end - axis.start) / size
    start = axis.start + skip * step
    end = axis.end - (size - skip - count) * step
    support = max(abs(step), 1.0) * (1 + cubic)
    low = max(math.floor(min(start, end) - support), int(axis.low))
    return low, min(math.ceil(max(start, end) + support), int(axis.high))
