"""Finds the part of each stored image that a window on the upright picture needs."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from imgpack.images.facts import sizes_of
from imgpack.images.orientation import MIRRORED, UPRIGHT, swaps_sides
from imgpack.images.resize.windows import AXIS, make_windows, needed_pixels
from imgpack.kernels.arrays import Holding

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(len(PADDING_MODES))
# Pixels of the full-size stored image, and the factor by which the decoder shrinks them.
BOX = np.dtype([(name, np.int64) for name in ("left", "top", "right", "bottom", "scale")])
Box = Annotated[Any, Holding(BOX, 0)]
_SCALES = (2, 4, 8)  # that libjpeg-turbo's transform can shrink by
_LEAST_SCALED_SIDE = 16  # it is told the scale through the size wanted, which is ambiguous for a smaller crop
_OVERHANG = 24  # pixels that are decoded beyond a box, to reach whole MCUs and a seek entry


class Regions(NamedTuple):
    """Each has a row for each image, and a column for each view."""

    windows: Annotated[np.ndarray, Holding(AXIS, 3)]  # on the stored image, at the decoder's scale
    turned: Annotated[np.ndarray, Holding(np.bool_, 2)]  # whether x and y swap
    cubic: Annotated[np.ndarray, Holding(np.bool_, 2)]
    boxes: Annotated[np.ndarray, Holding(BOX, 2)]


def stored_regions(
    windows: np.ndarray, sizes: np.ndarray, facts: np.ndarray, cubic: np.ndarray, scalable: np.ndarray
) -> Regions:
    """`windows` and the outputs' `sizes` are images x views x 2, and `cubic` is images x views.

    An image that is `scalable` is shrunk while its crop stays twice the output's size.
    """
    extents, orientations = sizes_of(facts)[:, None], facts["orientation"][:, None]
    turned = swaps_sides(orientations)
    if orientations.max() > UPRIGHT:
        mirrored = make_windows(*(extents - windows[name] for name in ("start", "end", "high", "low")))
        windows = np.where(MIRRORED[orientations], mirrored, windows)
        windows, extents, sizes = (np.where(turned[..., None], xy[..., ::-1], xy) for xy in (windows, extents, sizes))
    excess = np.abs(windows["end"] - windows["start"]) / np.maximum(2 * sizes, _LEAST_SCALED_SIDE)
    scales = 1 << np.searchsorted(_SCALES, scalable[:, None] * excess.min(axis=2), side="right")[..., None]
    if scales.max() > 1:
        low, high = np.floor(windows["low"] / scales), np.ceil(windows["high"] / scales)
        windows = make_windows(windows["start"] / scales, windows["end"] / scales, low, high)
    corners = (np.minimum(corner * scales, extents) for corner in needed_pixels(windows, sizes, cubic[..., None]))
    boxes = np.ascontiguousarray(np.concatenate([*corners, scales], axis=2)).view(BOX)[..., 0]
    return Regions(np.ascontiguousarray(windows), turned.repeat(cubic.shape[1], axis=1), cubic, boxes)


def share_boxes(boxes: np.ndarray, decodes_crops: np.ndarray) -> None:
    """Give an image's views at one scale one box around them all, unless decoding each one's crop is less work."""
    for scale in np.unique(boxes["scale"]) if boxes.shape[1] > 1 else ():
        among, around = boxes["scale"] == scale, np.full(len(boxes), scale, BOX)
        for low, high in (("left", "right"), ("top", "bottom")):
            around[high] = boxes[high].max(axis=1, where=among, initial=0)
            around[low] = boxes[low].min(axis=1, where=among, initial=around[high].max())
        pays = ~decodes_crops | (_work(around) < _work(boxes).sum(axis=1, where=among))
        np.copyto(boxes, around[:, None], where=among & pays[:, None])


def _work(boxes: np.ndarray) -> np.ndarray:
    return (boxes["right"] - boxes["left"] + _OVERHANG) * (boxes["bottom"] - boxes["top"] + _OVERHANG)
